"""A small HTTP/1.1 client. The general ones cost more to import, and per call, than the rest of a turn."""
