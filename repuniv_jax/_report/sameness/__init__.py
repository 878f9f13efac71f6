"""Whether runs are the same, on any task: a ladder of five questions."""
