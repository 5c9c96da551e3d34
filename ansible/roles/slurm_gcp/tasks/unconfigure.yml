---
- name: Find the files that start with slurm-gcp's mark
  ansible.builtin.command:
    argv: "{{ ['grep', '-lszE', '^(#!/bin/bash.)?' ~ _slurm_gcp_mark] + _slurm_gcp_generated }}"
  register: _slurm_gcp_marked
  check_mode: false
  changed_when: false
  failed_when: false

- name: List what Slurm's files include
  ansible.builtin.command:
    argv: "{{ ['grep', '-ahiosP', _slurm_gcp_include_start ~ pattern] + _slurm_gcp_including }}"
  vars:
    pattern: \K[^\s"#]+
  register: _slurm_gcp_included
  check_mode: false
  changed_when: false
  failed_when: false

- name: Remove what is ours
  vars:
    _slurm_gcp_names: "{{ _slurm_gcp_included.stdout_lines }}"
    # An Include of a file of ours that is already gone would stop Slurm too.
    _slurm_gcp_ours: >-
      {{ _slurm_gcp_marked.stdout_lines + _slurm_gcp_generated | difference(_slurm_gcp_existing.stdout_lines) }}
  when: _slurm_gcp_ours != []
  block:
    - name: See where each name leads
      ansible.builtin.command:
        argv: "{{ ['realpath', '-m', '--'] + _slurm_gcp_names + _slurm_gcp_ours }}"
        chdir: "{{ _slurm_gcp_slurm_dir }}"
      register: _slurm_gcp_real
      check_mode: false
      changed_when: false

    - name: Remove the Include lines
      vars:
        _slurm_gcp_our_names: >-
          {{ _slurm_gcp_names | zip(_slurm_gcp_real.stdout_lines)
             | selectattr(1, 'in', _slurm_gcp_real.stdout_lines[_slurm_gcp_names | length :]) | map('first') | list }}
      ansible.builtin.lineinfile:
        path: "{{ item }}"
        regexp: >-
          {{ _slurm_gcp_include_start }}({{ _slurm_gcp_our_names | map('regex_escape') | join('|') }})([\s"#]|$)
        state: absent
      loop: "{{ _slurm_gcp_including | intersect(_slurm_gcp_existing.stdout_lines) }}"
      when:
        - _slurm_gcp_our_names != []
        - item != slurm_gcp_slurm_conf or slurm_gcp_manage_include | bool

    - name: Remove the generated files
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ _slurm_gcp_marked.stdout_lines }}"

- name: Note what Slurm must load
  ansible.builtin.set_fact:
    _slurm_gcp_slurm_changed: true
    _slurm_gcp_large_change: true
