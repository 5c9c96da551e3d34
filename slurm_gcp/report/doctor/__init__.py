"""Checks before the first job. They only read."""
