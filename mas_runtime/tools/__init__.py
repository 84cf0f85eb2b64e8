"""Tools that an agent can call: Python functions, skills, MCP servers, remote agents and the web."""
