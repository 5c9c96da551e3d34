"""What resume, suspend and sync have in common: our VMs, and the marks we leave in Slurm."""
