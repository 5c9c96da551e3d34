"""Frozen values and error types that every layer shares."""
