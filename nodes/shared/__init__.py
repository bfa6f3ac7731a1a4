"""The first and last steps of both methods: preparing the task, and building the output."""
