"""Turns the tool bindings of a Plan into tools that run."""
