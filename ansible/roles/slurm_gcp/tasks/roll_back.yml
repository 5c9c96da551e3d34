---
- name: Put the old files back, with the modes and links that they have # noqa: risky-file-permissions
  ansible.builtin.copy:
    src: "{{ _slurm_gcp_saved.path }}{{ item }}"
    dest: "{{ item }}"
    remote_src: true
    follow: true
  loop: "{{ _slurm_gcp_existing.stdout_lines }}"
  diff: false

- name: Remove the new files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ _slurm_gcp_touched | difference(_slurm_gcp_existing.stdout_lines) }}"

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
