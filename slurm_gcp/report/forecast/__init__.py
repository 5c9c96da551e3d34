"""The VMs that the pending queue needs, as `slurm-gcp forecast` shows them."""
