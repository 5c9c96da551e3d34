"""What a sync pass does besides repairing nodes."""
