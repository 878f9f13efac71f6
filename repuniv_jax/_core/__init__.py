"""Small pieces that every layer shares."""
