"""The full-screen terminal interface. It shows the runtime's events, and has no agent loop of its own."""
