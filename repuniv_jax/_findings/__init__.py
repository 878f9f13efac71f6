"""Statistics and sentences about saved results. Nothing here trains or draws."""
