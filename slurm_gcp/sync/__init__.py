"""The pass that makes Slurm and the cloud agree: observe, decide, apply."""
