---
# From the root of a checkout:
#   python3 -m pip wheel --no-deps --wheel-dir dist .
#   ansible-playbook -i CONTROLLER, ansible/example.yml
- name: Let the Slurm controller grow into Compute Engine
  hosts: all
  become: true
  roles:
    - role: slurm_gcp
      slurm_gcp_wheel: "{{ query('fileglob', playbook_dir ~ '/../dist/slurm_gcp-*.whl') | max }}"
      # Before Slurm 23.11, new nodes take a restart of slurmctld. Jobs keep running.
      slurm_gcp_allow_restart: false
      # Only for a controller outside Google Cloud. Encrypt the file with ansible-vault.
      # slurm_gcp_credentials_file: key.json
      slurm_gcp_config:
        project: my-project
        slurm_cluster_name: hpc
        slurm_control_addr: 10.0.0.2
        nodeset:
          cpu:
            instance_template: projects/my-project/global/instanceTemplates/hpc-cpu
            subnetwork: projects/my-project/regions/us-central1/subnetworks/default
            node_count_dynamic_max: 20
        partitions:
          cloud:
            partition_nodeset: [cpu]
