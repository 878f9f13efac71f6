"""What training and analysis both need of a device: compiling for it, and fitting in it."""
