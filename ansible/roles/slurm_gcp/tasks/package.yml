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

- name: Make the virtual environment and install into it
  vars:
    _slurm_gcp_found: "{{ _slurm_gcp_pythons.results | selectattr('rc', 'eq', 0) | map(attribute='item') | list }}"
    _slurm_gcp_is_debian: "{{ ansible_facts.os_family == 'Debian' }}"
    _slurm_gcp_python: >-
      {{ _slurm_gcp_found[0] | default('/usr/bin/python3' if _slurm_gcp_is_debian else '/usr/bin/python3.11') }}
    _slurm_gcp_requirement: "{{ slurm_gcp_package or slurm_gcp_venv ~ '/' ~ slurm_gcp_wheel | basename }}"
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
      when: _slurm_gcp_is_debian and (_slurm_gcp_found == [] or slurm_gcp_package is match('git\+'))

    - name: Install Python
      ansible.builtin.package:
        name: "{{ 'python3-venv' if _slurm_gcp_is_debian else 'python3.11' }}"
      when: _slurm_gcp_found == []

    - name: Install git
      ansible.builtin.package:
        name: git
      when: slurm_gcp_package is match('git\+')

    - name: Make the folder for the virtual environment
      ansible.builtin.file:
        path: "{{ slurm_gcp_venv }}"
        state: directory
        mode: "0755"

    - name: Claim it, so that a failed install can be tried again
      ansible.builtin.copy:
        content: unfinished
        dest: "{{ _slurm_gcp_stamp }}"
        mode: "0644"

    - name: Make the virtual environment
      ansible.builtin.command:
        argv: ["{{ _slurm_gcp_python }}", -m, venv, "{{ slurm_gcp_venv }}"]
        creates: "{{ _slurm_gcp_bin }}/pip"

    - name: Copy the wheel
      ansible.builtin.copy:
        src: "{{ _slurm_gcp_wheel.stat.path }}"
        dest: "{{ _slurm_gcp_requirement }}"
        mode: "0644"
      when: slurm_gcp_wheel != ''

    - name: Install slurm-gcp and what it needs
      ansible.builtin.command:
        argv: ["{{ _slurm_gcp_bin }}/pip", install, --, "{{ _slurm_gcp_requirement }}"]
      changed_when: true

    - name: Replace a build with the same version number
      ansible.builtin.command:
        argv: ["{{ _slurm_gcp_bin }}/pip", install, --force-reinstall, --no-deps, --, "{{ _slurm_gcp_requirement }}"]
      changed_when: true
      when: _slurm_gcp_installed.content is defined

    # Whatever the umask. Slurm turns power saving off if others can write a hook.
    - name: Let everybody run it, and only its owner change it
      ansible.builtin.command:
        argv: [chmod, -R, "go=rX", "{{ slurm_gcp_venv }}"]
      changed_when: true

    - name: Record what is installed
      ansible.builtin.copy:
        content: "{{ _slurm_gcp_source }}"
        dest: "{{ _slurm_gcp_stamp }}"
        mode: "0644"
