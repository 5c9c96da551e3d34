"""Frozen values and error types that every layer shares.

Those that a hook makes by the thousand are structs, which are quicker than frozen dataclasses.
"""
