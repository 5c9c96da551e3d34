"""The adapter for Slurm: hostlists, the resume file, its commands and its files."""
