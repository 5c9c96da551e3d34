"""A Compute Engine emulator on loopback."""
