"""A small task, 64 seeds of a 64-32-10 MLP for 2,000 steps, as our sweep and as a plain script."""
