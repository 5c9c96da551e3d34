"""A fallback entry's two constraints: which machine types it means, and whom it is for."""

from collections.abc import Iterable, Iterator

from more_itertools import interleave_longest, map_reduce, take

from slurm_gcp.config.schema import Config, Fallback, Nodeset
from slurm_gcp.constraints import language
from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import Constraint, preference
from slurm_gcp.constraints.values import MIB, quote
from slurm_gcp.model.cloud import MachineType, Template
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import ConfigError, UsageError
from slurm_gcp.policy.machine_series import unusable_disk_type
from slurm_gcp.policy.sizing import NodeSize, node_size, shortfall

# Each one costs a call in every zone, and ResumeTimeout leaves room for only so many.
MAX_MATCHES = 10
_USER_LISTS, _ACCOUNT_LISTS = ("allow-user", "deny-user"), ("allow-project", "deny-project")


def check_fallbacks(config: Config) -> None:
    """Raise ConfigError for a constraint that could never be used."""
    for nodeset in config.nodeset.values():
        for number, entry in enumerate(nodeset.fallback):
            where = f"nodeset.{nodeset.nodeset_name}.fallback[{number}]"
            try:
                if entry.only_for is not None:
                    _only_for(entry.only_for, Job(0, "0"), f"{where}.only_for")
                if entry.match is not None:
                    language.parse(entry.match, f"{where}.match")
            except UsageError as error:
                raise ConfigError(str(error)) from None
            if entry.match is not None and not _names_families(entry.match):
                raise ConfigError(
                    f"{where}.match: it lists no families, and disk support differs among them. "
                    "Add, for instance, node.family: [c2d, n2d]."
                )


def _names_families(data: object) -> bool:
    """Whether every way of satisfying the constraint goes through a named family."""
    if isinstance(data, list):
        return any(map(_names_families, data))
    if not isinstance(data, dict):
        return False
    for key, value in data.items():
        options = value if isinstance(value, list) else [value]
        if key in ("node.family", "node.machine_type"):
            families = [option.partition("-")[0] for option in options if isinstance(option, str)]
            named = bool(families) and all(map(str.isalnum, families))
        elif key in ("or", "xor"):
            named = all(map(_names_families, options))
        else:
            named = key == "and" and _names_families(value)
        if named:
            return True
    return False


def machine_node(
    machine: MachineType, size: NodeSize, *, nodeset: str | None, region: str, spot: bool
) -> NodeProfile:
    """Describe a machine type as constraints see it."""
    memory = machine.memory_mb * MIB
    return NodeProfile(
        nodeset=nodeset,
        machine_type=machine.name,
        family=machine.family,
        architecture=machine.architecture,
        region=region,
        spot=spot,
        vcpu_count=machine.vcpus,
        gpu_count=size.gpus,
        memory=memory,
        resources={
            "ncpus": size.cpus,
            "mem": memory,
            "ngpus": size.gpus,
            "gpu_model": size.gpu_model or None,
        },
    )


def matching_machines(
    entry: Fallback,
    nodeset: Nodeset,
    template: Template,
    promised: NodeSize,
    machines: Iterable[MachineType],
) -> list[MachineType]:
    """Rank the types that `match` admits and that can stand in for the node.

    Among those that it likes equally, the smallest comes first, since the excess is wasted.
    """
    constraint = language.parse(entry.match)
    spot = (entry.provisioning_model or template.model) == "SPOT"

    def ranked() -> Iterator[tuple[int, int, int, str, MachineType]]:
        for machine in machines:
            size = node_size(machine, template)
            same_gpus = (size.gpu_model, size.gpus) == (promised.gpu_model, promised.gpus)
            boots = not unusable_disk_type(template, machine.name)
            if shortfall(size, promised) or not (same_gpus and boots):
                continue
            node = machine_node(
                machine, size, nodeset=nodeset.nodeset_name, region=nodeset.region, spot=spot
            )
            if constraint.evaluate(node, JobContext()).satisfied:
                liking = preference(constraint, node, JobContext())
                yield -liking, machine.vcpus, machine.memory_mb, machine.name, machine

    order = [ranking[-1] for ranking in sorted(ranked(), key=lambda ranking: ranking[:-1])]
    # Families run out as a whole, so the first one's giants must not crowd out the next.
    families = map_reduce(order, lambda machine: machine.family).values()
    kept = set(take(MAX_MATCHES, interleave_longest(*families)))
    return [machine for machine in order if machine in kept]


def is_for(entry: Fallback, job: Job | None) -> bool:
    """Whether a job may use the entry. A node with no known job gets only what is for everybody."""
    if entry.only_for is None:
        return True
    if job is None or not job.user:
        return False
    facts = {"user": job.user, "account": job.account, "partition": job.partition, "qos": job.qos}
    node = NodeProfile(name=f"job {job.handle}", resources=dict(facts))
    return _only_for(entry.only_for, job, "only_for").evaluate(node, JobContext()).satisfied


def _only_for(data: object, job: Job, where: str) -> Constraint:
    return language.parse(_asked_by(data, job, where), where)


def _asked_by(data: object, job: Job, where: str) -> object:
    """Fill the job into the access lists, which the configuration cannot do."""
    if isinstance(data, list):
        return [_asked_by(part, job, where) for part in data]
    if not isinstance(data, dict):
        return data
    filled: dict[object, object] = {}
    for key, value in data.items():
        if key in _USER_LISTS + _ACCOUNT_LISTS:
            names = value.get("list") if isinstance(value, dict) else value
            who = job.user if key in _USER_LISTS else job.account
            filled[key] = {"who": who, "list": _names(names, f"{where}.{key}")}
        elif key in ("and", "or", "xor", "not"):
            filled[key] = _asked_by(value, job, where)
        elif key in ("user", "account", "partition", "qos"):
            filled[key] = _names(value, f"{where}.{key}")
        elif key == "never":
            filled[key] = value
        else:
            raise UsageError(
                f"{where}: {key!r} says nothing of a job. Use user, account, partition or qos."
            )
    return filled


def _names(data: object, where: str) -> list[str]:
    """Take an account such as 4711 for a name, where the language would take it for a minimum."""
    names = data if isinstance(data, list) else [data]
    for name in names:
        if type(name) not in (str, int):
            raise UsageError(f"{where}: expected a name, not {quote(name)}. Write it in quotes.")
    return list(map(str, names))
