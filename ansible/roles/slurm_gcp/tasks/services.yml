---
- name: Look for the sync timer of Google's scripts
  ansible.builtin.command: # noqa: command-instead-of-module
    argv: [systemctl, list-unit-files, --no-legend, slurmcmd.timer]
  register: _slurm_gcp_google_timer
  check_mode: false
  changed_when: false
  failed_when: false

- name: Stop it and a pass under way, or two programs would manage the same VMs
  ansible.builtin.systemd_service:
    name: "{{ item.name }}"
    state: stopped
    enabled: "{{ item.enabled | default(omit) }}"
  loop:
    - {name: slurmcmd.timer, enabled: false}
    - {name: slurmcmd.service}
  when: _slurm_gcp_google_timer.stdout is search('slurmcmd.timer')

- name: Install the sync service and its timer
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: "{{ slurm_gcp_systemd_dir }}/{{ item }}"
    mode: "0644"
  loop: "{{ _slurm_gcp_units }}"
  register: _slurm_gcp_unit_files

- name: Start the timer
  ansible.builtin.systemd_service:
    name: slurm-gcp-sync.timer
    state: started
    enabled: true
    daemon_reload: "{{ _slurm_gcp_unit_files is changed }}"
  when: not (ansible_check_mode and _slurm_gcp_unit_files is changed)

- name: Rotate the logs
  when: slurm_gcp_logrotate | bool
  block:
    - name: Look up the slurm user's group, which logrotate wants by name
      ansible.builtin.command:
        argv: [id, --group, --name, "{{ slurm_gcp_user }}"]
      register: _slurm_gcp_group
      check_mode: false
      changed_when: false

    - name: Make logrotate's folder, or leave it as it is # noqa: risky-file-permissions
      ansible.builtin.file:
        path: "{{ slurm_gcp_logrotate_dir }}"
        state: directory

    - name: Install the rule
      ansible.builtin.template:
        src: logrotate.j2
        dest: "{{ slurm_gcp_logrotate_dir }}/slurm-gcp"
        mode: "0644"

- name: Remove a log rotation rule that is no longer wanted
  ansible.builtin.file:
    path: "{{ slurm_gcp_logrotate_dir }}/slurm-gcp"
    state: absent
  when: not slurm_gcp_logrotate | bool
