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

    - name: Check the configuration as the slurm user, and plan Slurm's files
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
    argv: ["{{ _slurm_gcp_bin }}/slurm-gcp", conf, --config, "{{ _slurm_gcp_config_path }}"]
  changed_when: true
  when: _slurm_gcp_plan is changed and not ansible_check_mode

- name: Include cloud.conf in slurm.conf
  ansible.builtin.lineinfile:
    path: "{{ slurm_gcp_slurm_conf }}"
    # Only a check before the package or the key is installed has no plan.
    line: >-
      {{ 'Include ' ~ _slurm_gcp_include_prefix ~ 'cloud.conf' if _slurm_gcp_plan is skipped else
         (_slurm_gcp_plan.stdout | from_json).include.line }}
  register: _slurm_gcp_include
  when:
    - slurm_gcp_manage_include | bool
    - _slurm_gcp_plan is skipped or not (_slurm_gcp_plan.stdout | from_json).include.present

- name: Include cloud_gres.conf in a gres.conf that the site already has
  vars:
    _slurm_gcp_our_gres: "{{ _slurm_gcp_output_dir }}/cloud_gres.conf"
  when:
    - slurm_gcp_manage_include | bool
    - (_slurm_gcp_slurm_dir ~ '/gres.conf') in _slurm_gcp_existing.stdout_lines
  block:
    - name: Read both
      ansible.builtin.slurp:
        src: "{{ item }}"
      loop: ["{{ _slurm_gcp_slurm_dir }}/gres.conf", "{{ _slurm_gcp_our_gres }}"]
      register: _slurm_gcp_gres
      failed_when: false

    - name: See whether it is, or includes, our file under any name
      vars:
        pattern: (?m){{ _slurm_gcp_include_start }}([^\s"#]+)
        names: "{{ _slurm_gcp_gres.results[0].content | b64decode | regex_findall(pattern) }}"
      ansible.builtin.command:
        argv: "{{ ['find', '-L', 'gres.conf'] + names + ['-maxdepth', '0', '-samefile', _slurm_gcp_our_gres] }}"
        chdir: "{{ _slurm_gcp_slurm_dir }}"
      register: _slurm_gcp_gres_links
      check_mode: false
      changed_when: false
      failed_when: false
      when: _slurm_gcp_gres.results[1].content | default('') | b64decode is search('NodeName=')

    - name: Add the line
      ansible.builtin.lineinfile:
        path: "{{ _slurm_gcp_slurm_dir }}/gres.conf"
        line: Include {{ _slurm_gcp_include_prefix }}cloud_gres.conf
      register: _slurm_gcp_gres_include
      when: _slurm_gcp_gres_links is not skipped and _slurm_gcp_gres_links.stdout == ''

- name: Note what Slurm must load
  ansible.builtin.set_fact:
    _slurm_gcp_slurm_changed: >-
      {{ [_slurm_gcp_plan, _slurm_gcp_include, _slurm_gcp_gres_include] | select('changed') | list != [] }}
    _slurm_gcp_nodes_changed: >-
      {{ _slurm_gcp_include is changed
         or _slurm_gcp_plan is changed and (_slurm_gcp_plan.stdout | from_json).nodes_changed }}

- name: Ask what is left for the site to do
  ansible.builtin.command:
    argv: "{{ _slurm_gcp_plan_command + ['--config', _slurm_gcp_config_path] }}"
  register: _slurm_gcp_replanned
  changed_when: false
  when: _slurm_gcp_slurm_changed and not ansible_check_mode

- name: Show warnings and advice
  vars:
    _slurm_gcp_latest: "{{ _slurm_gcp_plan if _slurm_gcp_replanned is skipped else _slurm_gcp_replanned }}"
    _slurm_gcp_advice: "{{ _slurm_gcp_latest.stderr_lines + (_slurm_gcp_latest.stdout | from_json).advice }}"
  ansible.builtin.debug:
    msg: "{{ _slurm_gcp_advice }}"
  when: _slurm_gcp_plan is not skipped and _slurm_gcp_advice != []
