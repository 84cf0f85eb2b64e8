"""Runs an experiment from the command line, and reports its results in the terminal, as HTML and as CSV."""
