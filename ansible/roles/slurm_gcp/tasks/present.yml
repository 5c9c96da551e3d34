---
- name: Check that there is one source and one configuration
  ansible.builtin.assert:
    that:
      - (slurm_gcp_wheel == '') != (slurm_gcp_package == '')
      - (slurm_gcp_config == {}) != (slurm_gcp_config_file == '')
    fail_msg: >-
      Set either slurm_gcp_wheel or slurm_gcp_package, and either slurm_gcp_config or
      slurm_gcp_config_file.
    quiet: true

- name: Read the configuration
  ansible.builtin.set_fact:
    _slurm_gcp_settings: "{{ _slurm_gcp_config_text | from_yaml }}"

- name: Check that the configuration uses the key
  ansible.builtin.assert:
    that: _slurm_gcp_settings.google_app_cred_path | default('', true) in ['key.json', _slurm_gcp_key_path]
    fail_msg: "The key is installed as {{ _slurm_gcp_key_path }}. Set google_app_cred_path to that."
    quiet: true
  when: slurm_gcp_credentials_file != ''

- name: Check that hooks and sync will run as the same user
  vars:
    _slurm_gcp_slurm_user: >-
      {{ _slurm_gcp_site_conf.content | b64decode
         | regex_findall('(?im)^\s*SlurmUser\s*=\s*"?([^\s"#]+)') }}
  ansible.builtin.assert:
    that: _slurm_gcp_slurm_user[-1:] in [[], [slurm_gcp_user], [ansible_facts.getent_passwd[slurm_gcp_user][1]]]
    fail_msg: "Set slurm_gcp_user to slurm.conf's SlurmUser, {{ _slurm_gcp_slurm_user[-1:] | join }}."
    quiet: true

- name: Install the package
  block:
    - name: Look at the wheel
      ansible.builtin.stat:
        path: "{{ lookup('ansible.builtin.first_found', slurm_gcp_wheel) }}"
        follow: true
      delegate_to: localhost
      become: false
      register: _slurm_gcp_wheel
      when: slurm_gcp_wheel != ''

    - name: Install what is new
      ansible.builtin.include_tasks: package.yml
      when: slurm_gcp_upgrade | bool or _slurm_gcp_installed.content | default('') | b64decode != _slurm_gcp_source

- name: Set up the folders
  ansible.builtin.import_tasks: folders.yml

- name: Link the configuration beside the hooks, and the command into PATH
  ansible.builtin.file:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    state: link
    force: true
    follow: false
  loop:
    - {src: "{{ _slurm_gcp_config_path }}", dest: "{{ _slurm_gcp_bin }}/config.yaml"}
    - {src: "{{ _slurm_gcp_bin }}/slurm-gcp", dest: "{{ slurm_gcp_command_dir }}/slurm-gcp"}

- name: Configure slurm-gcp and Slurm
  ansible.builtin.include_tasks: transaction.yml
  vars:
    _slurm_gcp_edits: configure.yml

- name: Set up sync and log rotation
  ansible.builtin.import_tasks: services.yml
