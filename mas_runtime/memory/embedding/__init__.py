"""Matching text by meaning and by keyword, for memory and for tool discovery."""
