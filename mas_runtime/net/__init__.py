"""Network plumbing: the HTTP client, URLs with their proxy and certificate settings, and Redis URLs."""
