"""The sweep folder on disk."""
