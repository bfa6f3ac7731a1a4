"""RecRoll's default way from one round to the next, which depends on how the round ended."""
