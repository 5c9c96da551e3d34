"""The adapter for Compute Engine. Nothing outside it sees the Google client."""
