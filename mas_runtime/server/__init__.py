"""The server behind `mas-ctl serve`: REST, Chat Completions, A2A and MCP in front of one `AgentService`."""
