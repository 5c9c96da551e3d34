---
namespace: slurm_gcp
name: autoscaler
version: 0.2.0
description: Grow a Slurm cluster into Compute Engine, and shrink it back
readme: README.md
authors: [The slurm-gcp project]
tags: [cloud, infrastructure, slurm, hpc]
build_ignore: [.ansible, .ansible-lint]
