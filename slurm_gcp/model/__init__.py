"""Frozen values and error types that every layer shares.

Those that a hook needs are structs, which are quicker than dataclasses to define and to make.
"""
