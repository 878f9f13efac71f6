"""The compiled training program and its placement on devices. It reads and writes no file."""
