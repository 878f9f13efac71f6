"""Comparing networks on any task, by what they do with the same inputs."""
