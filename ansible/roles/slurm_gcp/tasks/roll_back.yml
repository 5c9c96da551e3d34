---
- name: Read whose the old files were, since a copy would be root's
  ansible.builtin.command:
    argv: >-
      {{ ['stat', '--format=%u %g'] + _slurm_gcp_existing.stdout_lines | map('regex_replace', '^', './') | list }}
    chdir: "{{ _slurm_gcp_saved.path }}"
  register: _slurm_gcp_owners
  changed_when: false

- name: Put the old files back, through the links that lead to them
  ansible.builtin.copy:
    src: "{{ _slurm_gcp_saved.path }}{{ item[0] }}"
    dest: "{{ item[0] }}"
    remote_src: true
    follow: true
    owner: "{{ item[1].split()[0] }}"
    group: "{{ item[1].split()[1] }}"
    mode: preserve
  loop: "{{ _slurm_gcp_existing.stdout_lines | zip(_slurm_gcp_owners.stdout_lines) | list }}"
  diff: false

- name: Remove the new files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ _slurm_gcp_touched | difference(_slurm_gcp_existing.stdout_lines) }}"

# The controller must be seen to even if this fails.
- name: Put the state database back, if the new package has migrated it
  ansible.builtin.command:
    argv: "{{ _slurm_gcp_as_user + _slurm_gcp_upgrade_command + ['restore-state', _slurm_gcp_database] }}"
    stdin: "{{ _slurm_gcp_upgrade_script }}"
  register: _slurm_gcp_restored
  changed_when: _slurm_gcp_restored.stdout != ''
  failed_when: false
  when: _slurm_gcp_switched

- name: Have the controller load the old files
  ansible.builtin.command:
    argv: ["{{ _slurm_gcp_scontrol }}", reconfigure]
  register: _slurm_gcp_reloaded
  changed_when: true
  failed_when: false
  when: _slurm_gcp_told_controller

# It ran before this change, so this needs no slurm_gcp_allow_restart.
- name: Start the controller, if the new files ended it
  ansible.builtin.systemd_service:
    name: "{{ slurm_gcp_slurmctld_service }}"
    state: started
  when: _slurm_gcp_reloaded.rc | default(0) != 0
