---
- name: Look for files that are not ours
  ansible.builtin.find:
    paths: "{{ slurm_gcp_venv }}"
    file_type: any
    hidden: true
  register: _slurm_gcp_strangers
  when: _slurm_gcp_installed.content is undefined

- name: Refuse a folder that holds something else
  ansible.builtin.assert:
    that: _slurm_gcp_strangers.matched | default(0) == 0
    fail_msg: "{{ slurm_gcp_venv }} is not empty, and this role did not make it. Change slurm_gcp_venv."
    quiet: true

- name: Look for Python 3.10 or later
  ansible.builtin.command:
    argv: ["{{ item }}", -c, "import ensurepip, sys; sys.exit(sys.version_info < (3, 10))"]
  loop: >-
    {{ [slurm_gcp_python] if slurm_gcp_python else
       ['/usr/bin/python3', '/usr/bin/python3.12', '/usr/bin/python3.11', '/usr/bin/python3.10'] }}
  register: _slurm_gcp_pythons
  check_mode: false
  changed_when: false
  failed_when: false

- name: Look for git
  ansible.builtin.command: # noqa: command-instead-of-module
    argv: [git, --version]
  register: _slurm_gcp_git
  check_mode: false
  changed_when: false
  failed_when: false
  when: slurm_gcp_package is search('git\+')

- name: Install into a new virtual environment, beside the one in use
  vars:
    _slurm_gcp_lacks_git: "{{ _slurm_gcp_git.rc | default(0) != 0 }}"
    _slurm_gcp_found: "{{ _slurm_gcp_pythons.results | selectattr('rc', 'eq', 0) | map(attribute='item') | list }}"
    _slurm_gcp_is_debian: "{{ ansible_facts.os_family == 'Debian' }}"
    _slurm_gcp_python: >-
      {{ _slurm_gcp_found[0] | default('/usr/bin/python3' if _slurm_gcp_is_debian else '/usr/bin/python3.11') }}
    _slurm_gcp_requirement: "{{ slurm_gcp_package or _slurm_gcp_build ~ '/' ~ slurm_gcp_wheel | basename }}"
  block:
    - name: Check that there is such a Python, or a package of one
      ansible.builtin.assert:
        that: >-
          _slurm_gcp_found != [] or slurm_gcp_python == '' and (ansible_facts.os_family == 'RedHat'
          or _slurm_gcp_is_debian and ansible_facts.python.version_info[:2] >= [3, 10])
        fail_msg: Install Python 3.10 or later with its venv module, and set slurm_gcp_python to it.
        quiet: true

    - name: Refresh apt's package lists
      ansible.builtin.apt:
        cache_valid_time: 3600
      when: _slurm_gcp_is_debian and (_slurm_gcp_found == [] or _slurm_gcp_lacks_git)

    - name: Install Python
      ansible.builtin.package:
        name: "{{ 'python3-venv' if _slurm_gcp_is_debian else 'python3.11' }}"
      when: _slurm_gcp_found == []

    - name: Install git
      ansible.builtin.package:
        name: git
      when: _slurm_gcp_lacks_git

    - name: Name the build
      ansible.builtin.set_fact:
        _slurm_gcp_build: "{{ slurm_gcp_venv | normpath }}/builds/{{ now(utc=true, fmt='%Y%m%dT%H%M%SZ') }}"

    - name: Make the package's folder
      ansible.builtin.file:
        path: "{{ slurm_gcp_venv }}"
        state: directory
        mode: "0755"

    - name: Claim it, so that a failed install can be tried again
      ansible.builtin.copy:
        content: unfinished
        dest: "{{ _slurm_gcp_stamp }}"
        mode: "0600"
      when: _slurm_gcp_installed.content is undefined

    - name: Make the folders for the programs and the build
      ansible.builtin.file:
        path: "{{ item }}"
        state: directory
        mode: "0755"
      loop: ["{{ _slurm_gcp_bin }}", "{{ _slurm_gcp_build | dirname }}", "{{ _slurm_gcp_build }}"]

    - name: Build
      ansible.builtin.include_tasks: build.yml
      when: not ansible_check_mode
