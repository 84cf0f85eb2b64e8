"""The `chat` command's parts: keyboard input, the REPL, and printing answers and events."""
