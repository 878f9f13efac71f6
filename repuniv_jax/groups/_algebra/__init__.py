"""Finite groups and their representations, in NumPy. Nothing here knows of networks."""
