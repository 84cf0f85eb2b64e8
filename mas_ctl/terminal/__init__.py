"""Terminal output that all commands share."""
