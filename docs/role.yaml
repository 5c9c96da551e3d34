title: slurm-gcp controller
stage: GA
includedPermissions:
# Create VMs
- compute.instances.create
- compute.instances.setLabels
- compute.instances.setMetadata
- compute.disks.create
- compute.disks.setLabels
- compute.images.useReadOnly
- compute.instanceTemplates.get
- compute.instanceTemplates.useReadOnly
- compute.subnetworks.use
- compute.machineTypes.get
- compute.regions.get
- compute.regionOperations.get
- compute.regionOperations.list
- compute.zoneOperations.get
- compute.zoneOperations.list
# Watch and delete them
- compute.instances.get
- compute.instances.list
- compute.instances.delete
- compute.instances.getSerialPortOutput
# The checks of `doctor`
- compute.instanceTemplates.list
- compute.subnetworks.get
- compute.subnetworks.list
- compute.projects.get
# A template with a service account
- compute.instances.setServiceAccount
# A template with network tags
- compute.instances.setTags
# A template with an external address
- compute.subnetworks.useExternalIp
# Choosing machine types with `match`
- compute.machineTypes.list
# Compact placement, and TPU slices of machine types
- compute.resourcePolicies.create
- compute.resourcePolicies.delete
- compute.resourcePolicies.list
- compute.resourcePolicies.use
# Reservations
- compute.reservations.get
- compute.futureReservations.get
# Static nodes in managed groups
- compute.instanceGroupManagers.get
- compute.instanceGroupManagers.update
# Flex-start and TPU slices of machine types, with the two above
- compute.instanceGroupManagers.create
- compute.instanceGroupManagers.delete
- compute.instanceGroupManagers.list
- compute.instanceGroups.create
- compute.instanceGroups.delete
- compute.instanceGroups.update
- compute.instanceTemplates.create
- compute.instanceTemplates.delete
# TPU nodesets
- tpu.nodes.create
- tpu.nodes.delete
- tpu.nodes.get
- tpu.nodes.list
- tpu.nodes.start
- tpu.nodes.stop
- tpu.nodes.update
- tpu.operations.get
- tpu.acceleratortypes.get
- tpu.runtimeversions.get
# Opportunistic maintenance
- compute.instances.performMaintenance
# Reporting faulty hosts
- compute.instances.update
