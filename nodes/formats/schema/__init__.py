"""Takes a JSON Schema as it comes. A grammar enforces most of it, and a validator all of it."""
