"""Pure decisions. Nothing here may read a clock, or reach Slurm, the cloud or the database."""
