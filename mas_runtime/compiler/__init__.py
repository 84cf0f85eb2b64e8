"""Compiles manifests into a Plan. It only reads files: it runs no user code, and needs no network or API key."""
