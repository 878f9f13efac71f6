"""The networks, and their training loss."""
