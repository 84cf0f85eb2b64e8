"""What the bundled web tools are made of."""
