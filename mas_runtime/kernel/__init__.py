"""Runs an agent's pattern, and passes each of its calls through the rules. It does no I/O itself."""
