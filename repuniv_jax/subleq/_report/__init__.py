"""What the runs of a sweep have in common, in numbers, words and figures."""
