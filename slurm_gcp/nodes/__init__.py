"""The only code that changes Slurm's nodes, jobs and reservations."""
