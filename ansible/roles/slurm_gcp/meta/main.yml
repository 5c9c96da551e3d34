---
galaxy_info:
  description: Install slurm-gcp on a Slurm controller, or prepare a compute image
  standalone: false
dependencies: []
