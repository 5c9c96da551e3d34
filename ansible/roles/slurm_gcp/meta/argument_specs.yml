---
argument_specs:
  main:
    short_description: Install slurm-gcp on a Slurm controller
    options:
      slurm_gcp_state:
        type: str
        choices: [present, absent]
        default: present
        description: Whether to install or to uninstall.
      slurm_gcp_wheel:
        type: str
        default: ""
        description: A wheel on the machine that runs Ansible. It is installed again when it changes.
      slurm_gcp_package:
        type: str
        default: ""
        description: Instead of a wheel, a path on the controller or a git+https URL, as pip takes it.
      slurm_gcp_upgrade:
        type: bool
        default: false
        description: Install again although the source is the same, as for a branch that has moved.
      slurm_gcp_python:
        type: str
        default: ""
        description: Interpreter for the virtual environment. By default one is found or installed.
      slurm_gcp_config:
        type: dict
        default: {}
        description: Contents of config.yaml. Quote times such as "1:00:00".
      slurm_gcp_config_file:
        type: str
        default: ""
        description: Instead, a config.yaml on the machine that runs Ansible, copied as it is.
      slurm_gcp_credentials_file:
        type: str
        default: ""
        description: A service account key on the machine that runs Ansible. It may be in a vault.
      slurm_gcp_user:
        type: str
        default: slurm
        description: The SlurmUser of slurm.conf.
      slurm_gcp_slurm_conf:
        type: path
        default: /etc/slurm/slurm.conf
        description: The site's slurm.conf.
      slurm_gcp_manage_include:
        type: bool
        default: true
        description: Add the Include lines to slurm.conf, gres.conf and topology.conf. Turn off if you template those.
      slurm_gcp_trial:
        type: bool
        default: true
        description: Try Slurm's files on a private slurmctld before yours is given them.
      slurm_gcp_allow_restart:
        type: bool
        default: false
        description: Restart slurmctld if nodes come or go and Slurm is older than 23.11.
      slurm_gcp_slurmctld_service:
        type: str
        default: slurmctld
        description: The controller's systemd unit.
      slurm_gcp_controller_retries:
        type: int
        default: 12
        description: How often to ask a silent controller again before a change is rolled back.
      slurm_gcp_logrotate:
        type: bool
        default: true
        description: Rotate the logs. Turn off if a rule of the site's already matches them.
      slurm_gcp_check_for_vms:
        type: bool
        default: true
        description: Refuse to uninstall while the cluster has VMs, or the cloud cannot be read.
      slurm_gcp_venv:
        type: path
        default: /opt/slurm-gcp
        description: Folder for the programs and their virtual environments. It must hold nothing else.
      slurm_gcp_config_dir:
        type: path
        default: /etc/slurm-gcp
        description: Folder for config.yaml and key.json.
      slurm_gcp_command_dir:
        type: path
        default: /usr/local/bin
        description: Folder for a link to the slurm-gcp command.
      slurm_gcp_systemd_dir:
        type: path
        default: /etc/systemd/system
        description: Folder for the sync service and its timer.
      slurm_gcp_logrotate_dir:
        type: path
        default: /etc/logrotate.d
        description: Folder for the log rotation rule.
  image:
    short_description: Prepare a machine whose disk will be the image of compute nodes
    options:
      slurm_gcp_image_slurm_version:
        type: str
        required: true
        description: The controller's Slurm release, such as "24.11".
      slurm_gcp_image_users:
        type: list
        elements: dict
        required: true
        description: Users that must have the controller's ids, at least slurm and munge.
        options:
          name: {type: str, required: true, description: Name of the user and of its group.}
          uid: {type: int, required: true, description: Its user id on the controller.}
          gid: {type: int, required: true, description: Its group id on the controller.}
      slurm_gcp_image_slurm_packages:
        type: list
        elements: str
        description: Packages with slurmd and Slurm's commands. Empty if Slurm is already there.
      slurm_gcp_image_packages:
        type: list
        elements: str
        description: Other packages. By default munge, curl and the NFS client.
      slurm_gcp_image_remove:
        type: list
        elements: path
        default: [/etc/munge/munge.key, /etc/slurm/slurm.key, /etc/slurm/slurm.conf]
        description: The keys and the slurm.conf, which an image must not hold.
      slurm_gcp_image_allow_delete:
        type: bool
        default: false
        description: Delete those files even if they were there before the run.
