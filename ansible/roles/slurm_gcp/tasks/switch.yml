---
# A program names its build's Python, so one that is running goes on with the build that it began with.
- name: Put the new build's programs in place
  ansible.builtin.copy:
    src: "{{ _slurm_gcp_build }}/bin/{{ item | basename }}"
    dest: "{{ item }}"
    remote_src: true
    mode: "0755"
  loop: "{{ _slurm_gcp_programs }}"
  diff: false

# A git URL may hold a token.
- name: Record what is installed
  ansible.builtin.copy:
    content: "{{ _slurm_gcp_source }}"
    dest: "{{ _slurm_gcp_stamp }}"
    mode: "0600"
  diff: false
