"""`doctor --launch`: one real node at a time, through Slurm and the hooks."""
