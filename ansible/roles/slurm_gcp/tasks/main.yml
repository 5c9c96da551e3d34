---
- name: Learn about the system
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", distribution, env, python, user]
  when: "['os_family', 'env', 'python', 'effective_user_id'] is not subset(ansible_facts.keys() | list)"

- name: Look up the slurm user
  ansible.builtin.getent:
    database: passwd
    key: "{{ slurm_gcp_user }}"

- name: Read slurm.conf
  ansible.builtin.slurp:
    src: "{{ slurm_gcp_slurm_conf }}"
  register: _slurm_gcp_site_conf

- name: Read what is installed
  ansible.builtin.slurp:
    src: "{{ _slurm_gcp_stamp }}"
  register: _slurm_gcp_installed
  failed_when: false

- name: Begin with no new build
  ansible.builtin.set_fact:
    _slurm_gcp_upgrading: false

- name: Install or uninstall
  ansible.builtin.include_tasks:
    file: "{{ slurm_gcp_state }}.yml"
    apply:
      environment: "{{ _slurm_gcp_environment }}"
