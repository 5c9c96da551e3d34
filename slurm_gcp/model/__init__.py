"""Frozen values and error types that every layer shares.

Those that a hook makes by the thousand are structs, which cost a tenth of a frozen dataclass.
"""
