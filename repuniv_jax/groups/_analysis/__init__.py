"""What one network has learned."""
