"""How many VMs a queue of jobs needs."""
