"""From a hostlist to running VMs: plan, admit, launch, release."""
