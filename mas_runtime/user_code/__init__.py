"""Imports and runs users' Python code: tools, patterns, context providers and plugins."""
