---
# A folder that is already there may be shared, as /etc/slurm and /var/log are, so it stays as it is.
- name: Set up the folders for the configuration, state, logs and Slurm's files
  vars:
    _slurm_gcp_folders:
      - {path: "{{ slurm_gcp_config_dir }}", needs: [-executable], group: "{{ _slurm_gcp_gid }}", mode: "0750"}
      - {path: "{{ _slurm_gcp_state_dir }}", needs: [-executable, -writable], owner: "{{ slurm_gcp_user }}"}
      - {path: "{{ _slurm_gcp_log_dir }}", needs: [-executable, -writable], owner: "{{ slurm_gcp_user }}"}
      - {path: "{{ _slurm_gcp_output_dir }}", needs: [-executable], mode: "0755"}
  block:
    - name: List those that are the site's
      ansible.builtin.command:
        argv: >-
          {{ ['find', '-L'] + _slurm_gcp_folders | map(attribute='path') | list
             + ['-maxdepth', '0', '-type', 'd', '!', '-name', 'slurm-gcp'] }}
      register: _slurm_gcp_shared
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Make the others
      ansible.builtin.file:
        path: "{{ item.path }}"
        state: directory
        owner: "{{ item.owner | default(omit) }}"
        group: "{{ item.group | default(omit) }}"
        mode: "{{ item.mode | default('u+rwx') }}"
      # One folder may serve twice. As output_dir it then needs nothing more.
      loop: "{{ _slurm_gcp_folders[:3] + _slurm_gcp_folders[3:] | rejectattr('path', 'in', earlier) | list }}"
      vars:
        earlier: "{{ _slurm_gcp_folders[:3] | map(attribute='path') | map('normpath') | list }}"
      when: item.path not in _slurm_gcp_shared.stdout_lines

    - name: Try the site's folders as the slurm user
      ansible.builtin.command:
        argv: "{{ _slurm_gcp_as_user + ['find', '-L', item.path, '-maxdepth', '0'] + item.needs }}"
      loop: "{{ _slurm_gcp_folders | selectattr('path', 'in', _slurm_gcp_shared.stdout_lines) | list }}"
      register: _slurm_gcp_access
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Check that the slurm user can use them
      vars:
        closed: "{{ _slurm_gcp_access.results | rejectattr('stdout') | list }}"
      ansible.builtin.assert:
        that: closed == []
        fail_msg: >-
          {{ slurm_gcp_user }} cannot use {{ closed | map(attribute='item.path') | unique | join(', ') }}.
          It must be able to enter each folder, and to write in those for state and logs. The role leaves
          a folder of yours as it is: grant the access, or name a new folder.
          {{ closed | map(attribute='stderr') | join(' ') }}
        quiet: true
