"""The story of one job or node, as `slurm-gcp why` tells it."""
