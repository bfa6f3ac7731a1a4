"""GCoT-decoding. Equation numbers are those of its paper."""
