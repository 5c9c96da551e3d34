---
- name: Install the key
  ansible.builtin.copy:
    src: "{{ slurm_gcp_credentials_file }}"
    dest: "{{ _slurm_gcp_key_path }}"
    group: "{{ _slurm_gcp_gid }}"
    mode: "0640"
  register: _slurm_gcp_key
  diff: false
  when: slurm_gcp_credentials_file != ''

- name: Try the new configuration while the old one stays in use
  when: not ansible_check_mode or (_slurm_gcp_installed.content is defined and _slurm_gcp_key is not changed)
  check_mode: false
  block:
    - name: Write a draft where its relative paths hold
      ansible.builtin.copy:
        content: "{{ _slurm_gcp_config_text }}"
        dest: "{{ _slurm_gcp_draft_path }}"
        group: "{{ _slurm_gcp_gid }}"
        mode: "0640"
      changed_when: false
      diff: false

    - name: Have the new build do the checking
      ansible.builtin.copy:
        src: "{{ _slurm_gcp_build }}/bin/slurm-gcp"
        dest: "{{ _slurm_gcp_new_command }}"
        remote_src: true
        mode: "0755"
      changed_when: false
      diff: false
      when: _slurm_gcp_upgrading

    - name: Check the configuration as the slurm user, and plan and try Slurm's files
      ansible.builtin.command:
        argv: "{{ _slurm_gcp_plan_command + ['--config', _slurm_gcp_draft_path] }}"
      register: _slurm_gcp_plan
      changed_when: _slurm_gcp_plan.rc == 0 and (_slurm_gcp_plan.stdout | from_json).changed

    - name: Show how Slurm's files change
      ansible.builtin.debug:
        msg: "{{ ((_slurm_gcp_plan.stdout | from_json).files | map(attribute='diff') | join).splitlines() }}"
      when: ansible_diff_mode and _slurm_gcp_plan is changed

- name: Upgrade the package
  when: _slurm_gcp_upgrading
  block:
    - name: Copy the state database, which the old package cannot read once the new one has migrated it
      ansible.builtin.command:
        argv: "{{ _slurm_gcp_as_user + _slurm_gcp_upgrade_command + ['save-state', _slurm_gcp_database] }}"
        stdin: "{{ _slurm_gcp_upgrade_script }}"
      changed_when: true

    - name: Note that a rollback must see to the database
      ansible.builtin.set_fact:
        _slurm_gcp_switched: true

    - name: Switch
      ansible.builtin.import_tasks: switch.yml

- name: Install the configuration
  ansible.builtin.copy:
    content: "{{ _slurm_gcp_config_text }}"
    dest: "{{ _slurm_gcp_config_path }}"
    group: "{{ _slurm_gcp_gid }}"
    mode: "0640"

- name: Write Slurm's files
  ansible.builtin.command:
    argv: "{{ [_slurm_gcp_bin ~ '/slurm-gcp'] + _slurm_gcp_conf + ['--config', _slurm_gcp_config_path] }}"
  changed_when: true
  when: _slurm_gcp_plan is changed and not ansible_check_mode

- name: Add the Include lines that lead to our files
  vars:
    # Only a check before the package or the key is installed has no plan.
    _slurm_gcp_planned: >-
      {{ {'include': {'line': 'Include ' ~ _slurm_gcp_include_prefix ~ 'cloud.conf', 'present': false}}
         if _slurm_gcp_plan is skipped else _slurm_gcp_plan.stdout | from_json }}
    _slurm_gcp_missing: >-
      {{ _slurm_gcp_planned.includes | default([_slurm_gcp_planned.include | combine({'file': slurm_gcp_slurm_conf})])
         | rejectattr('present') | list }}
    _slurm_gcp_site_lines: "{{ (_slurm_gcp_site_conf.content | b64decode).splitlines() }}"
  ansible.builtin.lineinfile:
    path: "{{ item.file }}"
    line: "{{ item.line }}"
    insertbefore: >-
      {{ '^' ~ _slurm_gcp_site_lines[item.before_line - 1] | regex_escape if item.before_line | default(0) else omit }}
    firstmatch: true
    create: true
    mode: "{{ omit if item.file | normpath in _slurm_gcp_existing.stdout_lines | map('normpath') else '0644' }}"
  loop: "{{ _slurm_gcp_missing }}"
  register: _slurm_gcp_include
  when:
    - slurm_gcp_manage_include | bool
    # A line that belongs in a nested file is left to the site, and the others with it.
    - _slurm_gcp_missing | map(attribute='file') | map('normpath') | list
      is subset(_slurm_gcp_including | map('normpath') | list)

- name: Note what Slurm must load
  ansible.builtin.set_fact:
    _slurm_gcp_slurm_changed: "{{ _slurm_gcp_plan is changed or _slurm_gcp_include is changed }}"
    # One that takes a restart before Slurm 23.11.
    _slurm_gcp_large_change: >-
      {{ _slurm_gcp_include is changed
         or _slurm_gcp_plan is changed and ((_slurm_gcp_plan.stdout | from_json).nodes_changed
            or (_slurm_gcp_plan.stdout | from_json).scripts_added | default([]) | length > 0) }}

- name: Ask what is left for the site to do
  ansible.builtin.command:
    argv: "{{ _slurm_gcp_plan_command + ['--config', _slurm_gcp_config_path] }}"
  register: _slurm_gcp_replanned
  changed_when: false
  when: _slurm_gcp_slurm_changed and not ansible_check_mode

- name: Try the files as they now are on a private slurmctld
  vars:
    # A package that predates the trial does not list them.
    _slurm_gcp_includes: "{{ (_slurm_gcp_replanned.stdout | from_json).includes | default([]) }}"
  ansible.builtin.command:
    argv: >-
      {{ _slurm_gcp_as_user + [_slurm_gcp_bin ~ '/slurm-gcp', 'conf', '--check', '--config', _slurm_gcp_config_path] }}
  changed_when: false
  when:
    - slurm_gcp_trial | bool and _slurm_gcp_replanned is not skipped
    - _slurm_gcp_includes != [] and _slurm_gcp_includes | map(attribute='present') is all

- name: Show warnings and advice
  vars:
    _slurm_gcp_latest: "{{ _slurm_gcp_plan if _slurm_gcp_replanned is skipped else _slurm_gcp_replanned }}"
    _slurm_gcp_advice: "{{ _slurm_gcp_latest.stderr_lines + (_slurm_gcp_latest.stdout | from_json).advice }}"
  ansible.builtin.debug:
    msg: "{{ _slurm_gcp_advice }}"
  when: _slurm_gcp_plan is not skipped and _slurm_gcp_advice != []
