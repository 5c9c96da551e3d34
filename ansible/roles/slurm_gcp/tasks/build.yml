---
- name: Make the virtual environment
  ansible.builtin.command:
    argv: ["{{ _slurm_gcp_python }}", -m, venv, "{{ _slurm_gcp_build }}"]
  changed_when: true

- name: Delete the builds that are no longer in use
  ansible.builtin.command:
    argv: "{{ _slurm_gcp_upgrade_command + ['prune', slurm_gcp_venv] + _slurm_gcp_programs }}"
    stdin: "{{ _slurm_gcp_upgrade_script }}"
  changed_when: true

- name: Copy the wheel
  ansible.builtin.copy:
    src: "{{ _slurm_gcp_wheel.stat.path }}"
    dest: "{{ _slurm_gcp_requirement }}"
    mode: "0644"
  when: slurm_gcp_wheel != ''

- name: Install slurm-gcp and what it needs
  ansible.builtin.command:
    argv: ["{{ _slurm_gcp_build }}/bin/pip", install, --, "{{ _slurm_gcp_requirement }}"]
  changed_when: true

# Whatever the umask.
- name: Let everybody run it, and only its owner change it
  ansible.builtin.command:
    argv: [chmod, -R, "go=rX", "{{ _slurm_gcp_build }}"]
  changed_when: true

- name: Look for an earlier install
  ansible.builtin.stat:
    path: "{{ _slurm_gcp_bin }}/slurmsync.py"
  register: _slurm_gcp_earlier

- name: Use the build at once if there is none
  ansible.builtin.include_tasks: switch.yml
  when: not _slurm_gcp_earlier.stat.exists

- name: Otherwise try it while the old one stays in use
  when: _slurm_gcp_earlier.stat.exists
  block:
    - name: Rehearse a pass of sync with the new build, and with the old one
      ansible.builtin.command:
        argv: "{{ _slurm_gcp_as_user + [item ~ '/slurmsync.py', '--dry-run', '--config', _slurm_gcp_config_path] }}"
      loop: ["{{ _slurm_gcp_build }}/bin", "{{ _slurm_gcp_bin }}"]
      register: _slurm_gcp_rehearsals
      changed_when: false
      failed_when: false

    # What fails both ways is no fault of the new build, which may even be the cure.
    - name: Refuse a build that cannot do what the old one can
      ansible.builtin.assert:
        that: _slurm_gcp_rehearsals.results[0].rc == 0 or _slurm_gcp_rehearsals.results[1].rc != 0
        fail_msg: >-
          The old package stays in use, because a dry run of sync fails with the new one.
          {{ _slurm_gcp_rehearsals.results[0].stderr }}
        quiet: true

    - name: Leave the switch until the configuration has been checked too
      ansible.builtin.set_fact:
        _slurm_gcp_upgrading: true
