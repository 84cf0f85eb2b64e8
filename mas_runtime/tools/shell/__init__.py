"""The `shell` tool, and the bubblewrap sandbox that it shares with stdio MCP servers."""
