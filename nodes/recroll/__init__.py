"""RecRoll: generate, trace back, check the criteria, and replace the rest with feedback."""
