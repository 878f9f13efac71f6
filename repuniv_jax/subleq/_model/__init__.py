"""The transformer: its training loss, its hand-built weights, and its use as a computer."""
