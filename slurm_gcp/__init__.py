"""Grow a Slurm cluster into Compute Engine, and shrink it back."""

__version__ = "0.2.0"
