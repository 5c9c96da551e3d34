# The site of `slurm-gcp demo`, and of `slurm-gcp sandbox` without --config.
project: demo
slurm_cluster_name: demo
prices:                                # Invented, so that `cost` has something to show.
  c2-standard-60: {STANDARD: 30, SPOT: 10}
  n2-standard-8: 4
  n2d-standard-8: 3
  g2-standard-24: 20
nodeset:
  mpi:
    instance_template: mpi             # Spot c2-standard-60
    subnetwork: regions/us-central1/subnetworks/default
    zone_policy_allow: [us-central1-a, us-central1-b, us-central1-c]
    node_count_dynamic_max: 8
    enable_placement: true
    fallback:
      - provisioning_model: STANDARD
  cpu:
    instance_template: cpu             # n2-standard-8
    subnetwork: regions/us-central1/subnetworks/default
    node_count_dynamic_max: 8
    fallback:
      - machine_type: n2d-standard-8
  gpu:
    instance_template: gpu             # g2-standard-24
    subnetwork: regions/us-central1/subnetworks/default
    node_count_dynamic_max: 4
partitions:
  batch: {partition_nodeset: [cpu], partition_conf: {Default: "YES"}}
  mpi: {partition_nodeset: [mpi], enable_job_exclusive: true}
  gpu: {partition_nodeset: [gpu]}
