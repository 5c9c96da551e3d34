---
_slurm_gcp_bin: "{{ slurm_gcp_venv }}/bin"
# Names what is installed, and marks the folder as this role's.
_slurm_gcp_stamp: "{{ slurm_gcp_venv }}/slurm-gcp.source"
_slurm_gcp_source: "{{ slurm_gcp_package or slurm_gcp_wheel | basename ~ ' ' ~ _slurm_gcp_wheel.stat.checksum }}"
_slurm_gcp_programs:
  - "{{ _slurm_gcp_bin }}/resume.py"
  - "{{ _slurm_gcp_bin }}/suspend.py"
  - "{{ _slurm_gcp_bin }}/slurmsync.py"
  - "{{ _slurm_gcp_bin }}/slurm-gcp"
# Beside the hooks, because `conf` names those that it finds beside itself.
_slurm_gcp_new_command: "{{ _slurm_gcp_bin }}/slurm-gcp.new"
_slurm_gcp_upgrade_command: ["{{ _slurm_gcp_build }}/bin/python", -I, "-"]
_slurm_gcp_upgrade_script: "{{ lookup('ansible.builtin.file', role_path ~ '/files/upgrade.py') }}"
_slurm_gcp_config_path: "{{ slurm_gcp_config_dir }}/config.yaml"
_slurm_gcp_draft_path: "{{ slurm_gcp_config_dir }}/config.new.yaml"
_slurm_gcp_key_path: "{{ slurm_gcp_config_dir }}/key.json"
_slurm_gcp_gid: "{{ ansible_facts.getent_passwd[slurm_gcp_user][2] }}"
# Goes before a command. Unlike become, it needs no sudo, shell or home folder.
_slurm_gcp_as_user: >-
  {{ [] if ansible_facts.effective_user_id | string == ansible_facts.getent_passwd[slurm_gcp_user][1] else
     ['setpriv', '--reuid', slurm_gcp_user, '--regid', _slurm_gcp_gid, '--init-groups',
      'env', '--chdir=/', 'HOME=' ~ ansible_facts.getent_passwd[slurm_gcp_user][4]] }}
_slurm_gcp_conf: "{{ ['conf'] if slurm_gcp_trial | bool else ['conf', '--no-trial'] }}"
_slurm_gcp_plan_command: >-
  {{ _slurm_gcp_as_user + [_slurm_gcp_new_command if _slurm_gcp_upgrading else _slurm_gcp_bin ~ '/slurm-gcp']
     + _slurm_gcp_conf + ['--dry-run', '--json'] }}
_slurm_gcp_units: [slurm-gcp-sync.service, slurm-gcp-sync.timer]

_slurm_gcp_config_text: >-
  {{ lookup('ansible.builtin.file', slurm_gcp_config_file, lstrip=false, rstrip=false)
     if slurm_gcp_config_file else
     {'google_app_cred_path': _slurm_gcp_key_path if slurm_gcp_credentials_file else none}
     | combine(slurm_gcp_config) | to_nice_yaml(indent=2, sort_keys=false) }}

# As in config.yaml, an empty path is the default and a relative one starts at the file.
_slurm_gcp_slurm_dir: "{{ slurm_gcp_slurm_conf | dirname }}"
_slurm_gcp_output_dir: >-
  {{ [slurm_gcp_config_dir, _slurm_gcp_settings.output_dir | default(_slurm_gcp_slurm_dir, true)]
     | path_join | normpath }}
_slurm_gcp_state_dir: >-
  {{ [slurm_gcp_config_dir, _slurm_gcp_settings.slurm_state_dir | default('/var/lib/slurm-gcp', true)]
     | path_join }}
_slurm_gcp_log_dir: >-
  {{ [slurm_gcp_config_dir, _slurm_gcp_settings.slurm_log_dir | default('/var/log/slurm', true)]
     | path_join }}
_slurm_gcp_scontrol: >-
  {{ [slurm_gcp_config_dir, _slurm_gcp_settings.slurm_bin_dir, 'scontrol'] | path_join
     if _slurm_gcp_settings.slurm_bin_dir | default('', true) else 'scontrol' }}
_slurm_gcp_database: "{{ _slurm_gcp_state_dir }}/state.db"
_slurm_gcp_restart_marker: "{{ _slurm_gcp_state_dir }}/restart-needed"

# Slurm sends configless nodes only the files that are included by bare name.
_slurm_gcp_include_prefix: >-
  {{ '' if _slurm_gcp_output_dir == _slurm_gcp_slurm_dir | normpath else _slurm_gcp_output_dir ~ '/' }}
_slurm_gcp_include_start: ^\s*(?i:include)\s+"?
_slurm_gcp_mark: "# Written by slurm-gcp."
_slurm_gcp_generated:
  - "{{ _slurm_gcp_output_dir }}/cloud.conf"
  - "{{ _slurm_gcp_output_dir }}/cloud_gres.conf"
  - "{{ _slurm_gcp_output_dir }}/cloud_prolog.sh"
  - "{{ _slurm_gcp_output_dir }}/cloud_topology.conf"
  - "{{ _slurm_gcp_slurm_dir }}/topology.yaml"
_slurm_gcp_including:
  - "{{ slurm_gcp_slurm_conf }}"
  - "{{ _slurm_gcp_slurm_dir }}/gres.conf"
  - "{{ _slurm_gcp_slurm_dir }}/topology.conf"
# A rollback goes in this order, since old programs may not read a new configuration.
_slurm_gcp_touched: >-
  {{ [_slurm_gcp_config_path, _slurm_gcp_key_path] + _slurm_gcp_generated + _slurm_gcp_including
     + (_slurm_gcp_programs + [_slurm_gcp_stamp] if _slurm_gcp_upgrading else []) }}

_slurm_gcp_environment:
  SLURM_CONF: "{{ slurm_gcp_slurm_conf }}"
  SLURM_TIME_FORMAT: "%s"
  # sudo leaves /usr/local/bin out on some systems.
  PATH: "{{ ansible_facts.env.PATH }}:/usr/local/bin"
