"""The only code that makes, changes or deletes VMs."""
