"""Giving nodes back by choice."""
