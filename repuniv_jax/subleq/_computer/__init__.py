"""The machines and their programs. Nothing here knows of networks."""
