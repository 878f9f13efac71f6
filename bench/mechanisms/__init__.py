"""Populations of hand-built networks whose mechanism is known, and a score on them."""
