"""The values that an answer can hold: units, dates and formulas."""
