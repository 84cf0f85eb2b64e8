"""Indexes an agent's documents, and searches them by keyword and by meaning."""
