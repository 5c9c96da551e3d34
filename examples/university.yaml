# A university that adds four kinds of cloud node to its own racks, for three research groups.
# docs/guides/README.md says how to rehearse it. After installing it, run `slurm-gcp prices --update`:
# under a budget, a VM with no price is not launched.
project: my-project
slurm_cluster_name: hpc
slurm_control_addr: 10.0.0.2           # the controller, as the VMs reach it
enable_shutdown_script: true           # jobs on Spot VMs get SIGTERM before a preemption
health_check_reasons: ["NHC:"]         # a node that NHC drains gets a new VM

nodeset:
  cpu:
    instance_template: hpc-cpu         # n2-standard-8
    subnetwork: regions/us-central1/subnetworks/nodes
    node_count_static: 1               # hpc-cpu-0 is always up
    node_count_dynamic_max: 99
    fallback:
      - machine_type: n2d-standard-8
  spot:
    instance_template: hpc-spot        # Spot n2-standard-8
    subnetwork: regions/us-central1/subnetworks/nodes
    node_count_dynamic_max: 400
    fallback:
      - machine_type: n2d-standard-8
  mpi:
    instance_template: hpc-mpi         # c2-standard-60
    subnetwork: regions/us-central1/subnetworks/nodes
    node_count_dynamic_max: 64
    enable_placement: true
  gpu:
    instance_template: hpc-gpu         # g2-standard-24, two GPUs
    subnetwork: regions/us-central1/subnetworks/nodes
    node_count_dynamic_max: 8
    max_vm_age: 14d

partitions:
  cloud:
    partition_nodeset: [cpu]
    partition_conf: {DefaultTime: "4:00:00", MaxTime: "2-00:00:00"}
  spot:
    partition_nodeset: [spot]
    partition_conf: {DefaultTime: "1:00:00", MaxTime: "1-00:00:00"}
  mpi:
    partition_nodeset: [mpi]
    enable_job_exclusive: true         # each job gets VMs of its own, placed close together
    partition_conf: {DefaultTime: "4:00:00", MaxTime: "2-00:00:00"}
  gpu:
    partition_nodeset: [gpu]
    partition_conf: {DefaultTime: "4:00:00", MaxTime: "2-00:00:00"}

limits:                                # the most that may be up at one time
  max_nodes: 500
  accounts:
    physics: {max_vcpus: 4000}
    bio: {max_nodes: 200}
    chem: {max_gpus: 8}

budgets:                               # the most that may be spent
  cluster: {amount: 20000, period: month}
  physics: {amount: 8000, period: month, accounts: [physics]}
  bio: {amount: 4000, period: month, accounts: [bio]}
  chem: {amount: 3000, period: month, accounts: [chem], safe: true}
