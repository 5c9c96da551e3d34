"""A Compute Engine emulator and a private Slurm cluster, for rehearsal and tests."""
