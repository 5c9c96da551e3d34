"""The body of the request that creates a TPU. Pure."""

import addict

from slurm_gcp.config.schema import Config
from slurm_gcp.gce.tpus import NAMES, names_item
from slurm_gcp.model.cloud import Json
from slurm_gcp.policy import watchdog
from slurm_gcp.provision.requests import CreateRequest, vm_labels


def tpu_body(config: Config, request: CreateRequest) -> Json:
    """`request` is for the nodes of one TPU, in the order of its workers."""
    settings, identity = config.nodeset_tpu[request.nodeset.nodeset_name], request.identity
    body = addict.Dict(runtimeVersion=settings.runtime, tags=[identity.cluster])
    if (shape := settings.accelerator_config).is_set:
        body.acceleratorConfig = {"type": str(shape.version).upper(), "topology": shape.topology}
    else:
        body.acceleratorType = request.offering.machine_type
    body.labels = identity.labels | vm_labels(request)
    for_googles_script = {
        "slurm_docker_image": settings.docker_image,
        "slurm_bucket_path": config.bucket_path,
        "universe_domain": identity.universe_domain,
    }
    body.metadata = {
        **identity.all_metadata,
        **{key: value for key, value in for_googles_script.items() if value},
        NAMES: names_item(request.nodes),
    }
    if watchdog.SCRIPT in body.metadata:
        # A TPU is billed until it is deleted, whether or not its workers are on.
        body.metadata[watchdog.SCRIPT] = ""
    body.networkConfig.enableExternalIps = settings.enable_public_ip
    if settings.subnetwork:
        body.networkConfig.subnetwork = settings.subnetwork
    if settings.preemptible or settings.reserved:
        body.schedulingConfig["preemptible" if settings.preemptible else "reserved"] = True
    if settings.service_account.email:
        body.serviceAccount.email = settings.service_account.email
    if settings.service_account.scopes:
        body.serviceAccount.scope = list(settings.service_account.scopes)
    if settings.data_disks:
        body.dataDisks = [{"sourceDisk": disk} for disk in settings.data_disks]
    return dict(body.to_dict())
