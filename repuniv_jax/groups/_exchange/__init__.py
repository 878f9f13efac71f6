"""Bringing networks in from elsewhere, and taking ours out."""
