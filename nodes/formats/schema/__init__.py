"""JSON Schemas: a grammar enforces most of one while decoding, and a validator checks all of it."""
