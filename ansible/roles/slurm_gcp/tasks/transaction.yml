---
# Runs the tasks in _slurm_gcp_edits and has Slurm load the result, or else puts every file back.
- name: Begin with nothing to apply
  ansible.builtin.set_fact:
    _slurm_gcp_slurm_changed: false
    _slurm_gcp_large_change: false
    _slurm_gcp_told_controller: false
    _slurm_gcp_switched: false

- name: List the files that may change
  ansible.builtin.command:
    argv: "{{ ['find', '-L'] + _slurm_gcp_touched + ['-maxdepth', '0', '-type', 'f'] }}"
  register: _slurm_gcp_existing
  check_mode: false
  changed_when: false
  failed_when: false

- name: Make a private folder for copies of them
  ansible.builtin.tempfile:
    state: directory
    prefix: slurm-gcp.
  register: _slurm_gcp_saved
  changed_when: false
  when: not ansible_check_mode

- name: Copy them
  ansible.builtin.command:
    argv: "{{ ['cp', '-Lp', '--parents', '-t', _slurm_gcp_saved.path] + _slurm_gcp_existing.stdout_lines }}"
    # cp 9.1 looks for the parents in the current folder.
    chdir: /
  changed_when: false
  when: not ansible_check_mode

- name: Change the files, all or none
  block:
    - name: Edit
      ansible.builtin.include_tasks: "{{ _slurm_gcp_edits }}"

    - name: Apply
      ansible.builtin.include_tasks: apply.yml
      when: not ansible_check_mode

  rescue:
    - name: Keep the cause
      ansible.builtin.set_fact:
        _slurm_gcp_cause: >-
          {{ ansible_failed_task.name }}:
          {{ ansible_failed_result.stderr | default(ansible_failed_result.msg | default(''), true) }}

    - name: Roll back
      ansible.builtin.include_tasks: roll_back.yml
      when: not ansible_check_mode

    - name: Report the cause
      ansible.builtin.fail:
        msg: >-
          The {{ 'package, the ' if _slurm_gcp_upgrading else '' }}configuration and Slurm's files are as they
          were. {{ _slurm_gcp_cause }}
          {{ '' if _slurm_gcp_restored.rc | default(0) == 0 else
             'The state database was not put back from state.db.before-upgrade: ' ~ _slurm_gcp_restored.stderr }}

  always:
    - name: Remove the drafts
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ [_slurm_gcp_draft_path] + ([_slurm_gcp_new_command] if _slurm_gcp_upgrading else []) }}"
      check_mode: false
      changed_when: false

    - name: Remove the copies
      ansible.builtin.file:
        path: "{{ _slurm_gcp_saved.path }}"
        state: absent
      changed_when: false
      when: not ansible_check_mode
