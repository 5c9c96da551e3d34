---
- name: Learn about the system
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", distribution, env, python, user]
  when: "['os_family', 'env', 'python', 'effective_user_id'] is not subset(ansible_facts.keys() | list)"

- name: Ask whether Slurm is at work here
  ansible.builtin.command: # noqa: command-instead-of-module
    argv: [systemctl, is-active, slurmctld, slurmd, slurmdbd, slurmrestd, sackd]
  register: _slurm_gcp_daemons
  check_mode: false
  changed_when: false
  failed_when: false

- name: Refuse to take the key from a controller or a node
  ansible.builtin.assert:
    that: "'active' not in _slurm_gcp_daemons.stdout_lines"
    fail_msg: Slurm is running on this machine. Prepare the image on one that serves no cluster.
    quiet: true

# A login node or a stopped controller runs no daemon, but it does have a key.
- name: Look for keys and a slurm.conf
  ansible.builtin.stat:
    path: "{{ item }}"
    get_checksum: false
    get_mime: false
  loop: "{{ slurm_gcp_image_remove }}"
  register: _slurm_gcp_doomed

- name: Refuse to delete files that were here before
  vars:
    found: "{{ _slurm_gcp_doomed.results | selectattr('stat.exists') | map(attribute='item') | list }}"
  ansible.builtin.assert:
    that: found == [] or slurm_gcp_image_allow_delete | bool
    fail_msg: >-
      This machine may belong to a cluster: it has {{ found | join(', ') }}, which would be deleted.
      If it serves only to make the image, set slurm_gcp_image_allow_delete.
    quiet: true

# Before the packages, which would pick ids of their own.
- name: Make the groups
  ansible.builtin.group:
    name: "{{ item.name }}"
    gid: "{{ item.gid }}"
    system: true
  loop: "{{ slurm_gcp_image_users }}"

- name: Make the users
  ansible.builtin.user:
    name: "{{ item.name }}"
    uid: "{{ item.uid }}"
    group: "{{ item.name }}"
    system: true
    create_home: false
    shell: /usr/sbin/nologin
  loop: "{{ slurm_gcp_image_users }}"

- name: Install Slurm, and keep no key
  block:
    - name: Install Slurm and what the boot script needs
      vars:
        _slurm_gcp_wanted: "{{ slurm_gcp_image_slurm_packages + slurm_gcp_image_packages }}"
      when: _slurm_gcp_wanted != []
      block:
        - name: Refresh apt's package lists
          ansible.builtin.apt:
            cache_valid_time: 3600
          when: ansible_facts.os_family == 'Debian'

        - name: Install the packages
          ansible.builtin.package:
            name: "{{ _slurm_gcp_wanted }}"
          register: _slurm_gcp_packages

    - name: Finish what the packages installed
      when: not (ansible_check_mode and _slurm_gcp_packages is changed)
      block:
        - name: Ask slurmd for its version
          ansible.builtin.command:
            argv: [slurmd, -V]
          environment:
            # With no file, Slurm would ask DNS for a controller.
            SLURM_CONF: /dev/null
            PATH: "{{ ansible_facts.env.PATH }}:/usr/local/sbin:/usr/sbin"
          register: _slurm_gcp_slurmd
          check_mode: false
          changed_when: false

        - name: Check that it is the controller's release
          vars:
            _slurm_gcp_release: "{{ slurm_gcp_image_slurm_version.split('.')[:2] | join('.') }}"
          ansible.builtin.assert:
            that: (' ' ~ _slurm_gcp_release ~ '.') in _slurm_gcp_slurmd.stdout
            fail_msg: >-
              The image has {{ _slurm_gcp_slurmd.stdout }}, and the controller {{ _slurm_gcp_release }}.
              Set slurm_gcp_image_slurm_packages to packages of that release.
            quiet: true

        - name: Leave it to the boot script to start the daemons
          ansible.builtin.systemd_service:
            name: "{{ item }}"
            enabled: false
          loop: "{{ ['slurmd'] + slurm_gcp_image_users | map(attribute='name') | select('eq', 'munge') | list }}"

  # After a failure too, or the key that munge's package made would stop the next run.
  always:
    - name: Remove keys, and a slurm.conf that would hide the controller's
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ slurm_gcp_image_remove }}"
