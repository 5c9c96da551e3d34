---
- name: Remove the Include lines
  ansible.builtin.lineinfile:
    path: "{{ item }}"
    regexp: (?i)^\s*include\s+"?(\S*/)?cloud(_gres|_topology)?\.conf\b
    state: absent
  loop: "{{ _slurm_gcp_including }}"
  when: item != slurm_gcp_slurm_conf or slurm_gcp_manage_include | bool

- name: Remove the generated files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ _slurm_gcp_generated }}"

- name: Note what Slurm must load
  ansible.builtin.set_fact:
    _slurm_gcp_slurm_changed: true
    _slurm_gcp_nodes_changed: true
