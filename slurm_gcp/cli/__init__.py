"""The commands. This is the only place that builds adapters or prints."""
