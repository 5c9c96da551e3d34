---
# State and logs stay: they are the site's history.
- name: Uninstall what this role installed
  when: _slurm_gcp_installed.content is defined
  block:
    - name: Read the installed configuration
      ansible.builtin.slurp:
        src: "{{ _slurm_gcp_config_path }}"
      register: _slurm_gcp_old_config
      failed_when: false

    - name: Take it out of Slurm
      when: _slurm_gcp_old_config.content is defined
      block:
        - name: Take the paths from it
          ansible.builtin.set_fact:
            _slurm_gcp_settings: "{{ _slurm_gcp_old_config.content | b64decode | from_yaml }}"

        - name: List the cluster's VMs
          ansible.builtin.command:
            argv: ["{{ _slurm_gcp_bin }}/slurm-gcp", teardown, --config, "{{ _slurm_gcp_config_path }}", --dry-run, --json]
          register: _slurm_gcp_left
          check_mode: false
          changed_when: false
          failed_when: false
          when: slurm_gcp_check_for_vms | bool

        - name: Refuse to leave VMs that nothing would delete
          ansible.builtin.assert:
            that: _slurm_gcp_left.rc == 0 and (_slurm_gcp_left.stdout | from_json).found.values() | select | list == []
            fail_msg: "Run `slurm-gcp teardown` first. {{ _slurm_gcp_left.stderr }}"
            quiet: true
          when: slurm_gcp_check_for_vms | bool

        - name: Remove the cloud nodes from Slurm
          ansible.builtin.include_tasks: transaction.yml
          vars:
            _slurm_gcp_edits: unconfigure.yml

    - name: Look for the timer
      ansible.builtin.stat:
        path: "{{ slurm_gcp_systemd_dir }}/slurm-gcp-sync.timer"
      register: _slurm_gcp_timer

    - name: Stop sync
      ansible.builtin.systemd_service:
        name: "{{ item.name }}"
        state: stopped
        enabled: "{{ item.enabled | default(omit) }}"
      loop:
        - {name: slurm-gcp-sync.timer, enabled: false}
        - {name: slurm-gcp-sync.service}
      when: _slurm_gcp_timer.stat.exists

    - name: Remove the files
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop:
        - "{{ slurm_gcp_systemd_dir }}/slurm-gcp-sync.timer"
        - "{{ slurm_gcp_systemd_dir }}/slurm-gcp-sync.service"
        - "{{ slurm_gcp_logrotate_dir }}/slurm-gcp"
        - "{{ slurm_gcp_command_dir }}/slurm-gcp"
        - "{{ _slurm_gcp_key_path }}"
        - "{{ _slurm_gcp_config_path }}"
        - "{{ slurm_gcp_venv }}"

    - name: Have systemd forget the units
      ansible.builtin.systemd_service:
        daemon_reload: true
      when: _slurm_gcp_timer.stat.exists
