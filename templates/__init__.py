"""Files that are rendered or installed, shipped in the wheel as slurm_gcp.templates."""
