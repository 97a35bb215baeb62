"""Plumbing that every other package needs once. It imports only the standard library."""
