"""Stacks of runs, their compiled program, and its placement on devices. It writes no file."""
