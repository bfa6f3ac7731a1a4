"""Chat templates: a model's chat format, tool calls and control tokens."""
