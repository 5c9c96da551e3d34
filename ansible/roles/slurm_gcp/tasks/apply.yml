---
- name: Look for a restart that an earlier run left to the site
  ansible.builtin.stat:
    path: "{{ _slurm_gcp_restart_marker }}"
  register: _slurm_gcp_marker

- name: Have Slurm load the files
  when: _slurm_gcp_slurm_changed or _slurm_gcp_marker.stat.exists
  vars:
    _slurm_gcp_running: "{{ _slurm_gcp_controller.stdout is search('BOOT_TIME') }}"
    _slurm_gcp_started: '{{ _slurm_gcp_controller.stdout | regex_findall("BOOT_TIME *= *([0-9]+)") | first }}'
    _slurm_gcp_version: '{{ _slurm_gcp_controller.stdout | regex_findall("SLURM_VERSION *= *([0-9.]+)") | first }}'
    # A reconfigure that meets other nodes would end such a controller, now or in a later run.
    _slurm_gcp_needs_restart: >-
      {{ _slurm_gcp_running and _slurm_gcp_version is version('23.11', '<') and (_slurm_gcp_large_change
         or _slurm_gcp_marker.stat.mtime | default(0) | int > _slurm_gcp_started | int) }}
    _slurm_gcp_waiting: "{{ _slurm_gcp_needs_restart and not slurm_gcp_allow_restart | bool }}"
  block:
    - name: Have Slurm parse the files
      ansible.builtin.command:
        argv: ["{{ _slurm_gcp_scontrol }}", show, hostnames, localhost]
      changed_when: false

    - name: Ask the controller for its version and start time
      ansible.builtin.command:
        argv: ["{{ _slurm_gcp_scontrol }}", show, config]
      register: _slurm_gcp_controller
      changed_when: false
      failed_when: false

    - name: Tell the controller
      when: _slurm_gcp_running and not _slurm_gcp_waiting and (_slurm_gcp_slurm_changed or _slurm_gcp_needs_restart)
      block:
        - name: Note that a rollback must tell it too
          ansible.builtin.set_fact:
            _slurm_gcp_told_controller: true

        - name: Restart slurmctld
          ansible.builtin.systemd_service:
            name: "{{ slurm_gcp_slurmctld_service }}"
            state: restarted
          when: _slurm_gcp_needs_restart

        - name: Reconfigure Slurm
          ansible.builtin.command:
            argv: ["{{ _slurm_gcp_scontrol }}", reconfigure]
          changed_when: true
          when: not _slurm_gcp_needs_restart

        - name: See that slurmctld took the files (its log says why not)
          ansible.builtin.command:
            argv: ["{{ _slurm_gcp_scontrol }}", show, config]
          register: _slurm_gcp_answer
          changed_when: false
          until: _slurm_gcp_answer.stdout is search('BOOT_TIME')
          retries: "{{ slurm_gcp_controller_retries }}"
          delay: 2

    - name: Remember whether a restart is still needed
      ansible.builtin.file:
        path: "{{ _slurm_gcp_restart_marker }}"
        state: "{{ 'touch' if _slurm_gcp_waiting else 'absent' }}"
        mode: "0644"
      when: _slurm_gcp_large_change or _slurm_gcp_running and not _slurm_gcp_waiting

    - name: Say what is left to do
      ansible.builtin.debug:
        msg: "{{ steps | select | list }}"
      vars:
        steps:
          - >-
            {{ '' if _slurm_gcp_running else
               'slurmctld does not answer. It will load the new files when it is next started.' }}
          - >-
            {{ '' if not _slurm_gcp_waiting else
               'This Slurm takes these changes only at a restart, which jobs survive. Do not run
               scontrol reconfigure first. Run systemctl restart ' ~ slurm_gcp_slurmctld_service
               ~ ', or set slurm_gcp_allow_restart.' }}
          - >-
            {{ 'Then restart slurmd on the running nodes.' if _slurm_gcp_needs_restart else '' }}
          - Nodes with their own copy of slurm.conf need the changed files of {{ _slurm_gcp_slurm_dir }}.
      when: _slurm_gcp_slurm_changed or _slurm_gcp_needs_restart
