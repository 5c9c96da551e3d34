---
# meta/argument_specs.yml describes each variable.
slurm_gcp_state: present
slurm_gcp_wheel: ""
slurm_gcp_package: ""
slurm_gcp_upgrade: false
slurm_gcp_python: ""
slurm_gcp_config: {}
slurm_gcp_config_file: ""
slurm_gcp_credentials_file: ""
slurm_gcp_user: slurm
slurm_gcp_slurm_conf: /etc/slurm/slurm.conf
slurm_gcp_manage_include: true
slurm_gcp_trial: true
slurm_gcp_allow_restart: false
slurm_gcp_slurmctld_service: slurmctld
slurm_gcp_controller_retries: 12
slurm_gcp_logrotate: true
slurm_gcp_check_for_vms: true
slurm_gcp_venv: /opt/slurm-gcp
slurm_gcp_config_dir: /etc/slurm-gcp
slurm_gcp_command_dir: /usr/local/bin
slurm_gcp_systemd_dir: /etc/systemd/system
slurm_gcp_logrotate_dir: /etc/logrotate.d

slurm_gcp_image_slurm_packages: >-
  {{ ['slurmd', 'slurm-client'] if ansible_facts.os_family == 'Debian' else ['slurm', 'slurm-slurmd'] }}
slurm_gcp_image_packages: >-
  {{ ['munge', 'curl', 'nfs-common'] if ansible_facts.os_family == 'Debian' else ['munge', 'nfs-utils'] }}
slurm_gcp_image_remove: [/etc/munge/munge.key, /etc/slurm/slurm.key, /etc/slurm/slurm.conf]
slurm_gcp_image_allow_delete: false
