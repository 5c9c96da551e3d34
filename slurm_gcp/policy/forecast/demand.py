"""How many VMs a queue of jobs needs, and what stands in its way. It creates nothing."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import msgspec

from slurm_gcp.constraints import leaves
from slurm_gcp.constraints.language import parse
from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import And, Constraint, Trend, preference
from slurm_gcp.constraints.values import exact
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.forecast.first_fit import Axes, FirstFit
from slurm_gcp.policy.forecast.headroom import Headroom, Meter
from slurm_gcp.policy.forecast.inputs import Bucket, Demand, ForecastJob, read_values
from slurm_gcp.policy.forecast.merge import Merged, merge
from slurm_gcp.policy.forecast.supply import BucketSupply, Request

_MAX_AXES = 8
_UNMANAGED_EXPLAINED = 10
_SHARED = (leaves.Shared, leaves.SharedValue)
_QUANTITIES = (leaves.Minimum, *_SHARED)


class Assignment(msgspec.Struct, frozen=True, gc=False):
    """One job's slots or nodes. The rest wait for `limits`, best bucket first, or `reasons`."""

    wanted: int
    placed: int
    limits: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    """The plan. Lists of nodes hold sorted names, and planned nodes have none.

    `bound` has the limits in the order in which they turned work away, even if a later bucket
    took it. `unmatched` has the VMs with no work, and `failed` those that can take none.
    """

    new_nodes: dict[str, int]
    hourly_cost: dict[str, float]  # Of the new nodes, for each bucket that has a price.
    jobs: dict[str, Assignment]
    bound: tuple[str, ...]
    meters: dict[str, Meter]
    unmatched: list[str]
    failed: list[str]
    merged: Merged

    @property
    def first_limit(self) -> str | None:
        return self.bound[0] if self.bound else None


def forecast(demand: Demand, lifted: Callable[[str], Container[str]] = lambda _: ()) -> Forecast:
    """Place the jobs in order, without backtracking. One that does not fit blocks no other.

    `lifted` gives the limits that a job may exceed, to see what would then stand in its way.
    """
    templates = _templates(demand.buckets)
    merged = merge(demand, templates)
    headroom = Headroom(demand)
    constraints = _constraints(demand.jobs)
    planner = _Planner(demand, templates, merged, headroom, _axes(constraints.values()))
    jobs = {
        name: planner.place(name, job, constraint, lifted(name))
        for job, (name, constraint) in zip(demand.jobs, constraints.items(), strict=True)
    }

    kept = {vm.name for vm in demand.nodes if vm.keep_alive}
    matched = {node.label for node in merged.cloud if node.jobs} | kept
    failed = {node.label for node in merged.cloud if node.state == "failed"}
    unmatched = {node.label for node in merged.cloud} - matched - failed
    new = {bucket: supply.added for bucket, supply in planner.cloud.items() if supply.added}
    return Forecast(
        new_nodes=new,
        hourly_cost={
            bucket.id: float(exact(bucket.hourly_cost) * new[bucket.id])
            for bucket in demand.buckets
            if bucket.id in new and bucket.hourly_cost is not None
        },
        jobs=jobs,
        bound=tuple(planner.bound),
        meters=headroom.meters,
        unmatched=sorted(unmatched),
        failed=sorted(failed),
        merged=merged,
    )


def _templates(buckets: Sequence[Bucket]) -> dict[str, NodeProfile]:
    templates: dict[str, NodeProfile] = {}
    for index, bucket in enumerate(buckets):
        if bucket.id in templates:
            raise UsageError(f"buckets[{index}].id: {bucket.id!r} is listed twice.")
        templates[bucket.id] = bucket.to_node(f"buckets[{index}]").blank()
        templates[bucket.id].bucket = bucket.id
    return templates


def _constraints(jobs: Sequence[ForecastJob]) -> dict[str, Constraint]:
    """Check each job and parse its constraints. Equal constraints become one object."""
    distinct: dict[Constraint, Constraint] = {}
    by_job: dict[str, Constraint] = {}
    for index, job in enumerate(jobs):
        if (job.slots is None) == (job.nodes is None):
            raise UsageError(f"jobs[{index}]: give either slots or nodes, and not both.")
        if str(job.id) in by_job:
            raise UsageError(f"jobs[{index}].id: {job.id!r} is listed twice.")
        constraint = parse(job.constraints, f"jobs[{index}].constraints")
        by_job[str(job.id)] = distinct.setdefault(constraint, constraint)
    return by_job


def _axes(constraints: Iterable[Constraint]) -> Axes:
    """Index the nodes by the resources that are asked for most."""
    asked = Counter(
        part.resource
        for constraint in dict.fromkeys(constraints)
        for part in constraint.walk()
        if isinstance(part, leaves.Minimum)
    )
    return Axes(resource for resource, _ in asked.most_common(_MAX_AXES))


class _Route:
    """The buckets worth trying for one kind of job, best first."""

    def __init__(
        self, unmanaged: list[BucketSupply], cloud: list[BucketSupply], axes: Axes
    ) -> None:
        self.cloud = cloud
        self.groups = [supply for supply in unmanaged if len(supply.open.nodes) > 1]
        # There can be a bucket for every unmanaged node, so they share one index.
        self._index = FirstFit((node for s in unmanaged for node in s.open.nodes), axes)
        self._supplies = [supply for supply in unmanaged for _ in supply.open.nodes]

    def supplies(self, request: Request, several_nodes: bool) -> Iterable[BucketSupply]:
        if not self._supplies:
            return self.cloud
        return self.groups + self.cloud if several_nodes else self._with_room(request)

    def _with_room(self, request: Request) -> Iterator[BucketSupply]:
        index, last = -1, None
        while (index := self._index.find(request.wants, index + 1)) < len(self._supplies):
            if self._supplies[index] is not last:
                last = self._supplies[index]
                yield last
        yield from self.cloud


class _Planner:
    def __init__(
        self,
        demand: Demand,
        templates: dict[str, NodeProfile],
        merged: Merged,
        headroom: Headroom,
        axes: Axes,
    ) -> None:
        working: dict[str | None, list[NodeProfile]] = {bucket: [] for bucket in templates}
        for node in merged.cloud:
            if node.state != "failed":
                working[node.bucket].append(node)
        self.cloud = {
            b: BucketSupply(node, working[b], axes, headroom) for b, node in templates.items()
        }
        self.bound: dict[str, None] = {}
        self._unmanaged = [
            BucketSupply(group[0].blank(), group, axes) for group in merged.unmanaged
        ]
        self._running = {
            job
            for nodes in (merged.cloud, *merged.unmanaged)
            for node in nodes
            for job in node.jobs
        }
        self._axes = axes
        self._shared = read_values(demand.shared, "shared")
        self._requests: dict[tuple[Constraint, bool], tuple[Request, Constraint]] = {}
        self._routes: dict[Constraint, _Route] = {}
        self._reasons: dict[Request, tuple[str, ...]] = {}

    def place(
        self, name: str, job: ForecastJob, constraint: Constraint, lifted: Container[str]
    ) -> Assignment:
        scatter = job.nodes is not None
        whole = scatter or job.colocated
        left = wanted = job.nodes or job.slots or 0
        if not wanted:
            return Assignment(0, 0)
        job_context = JobContext(
            name, self._shared, counts_against=job.counts_against, lifted=lifted
        )
        request, kind = self._request(constraint, name in self._running)
        route = self._routes.get(kind) or self._route(kind, job_context)

        limits: dict[str, None] = {}
        for supply in route.supplies(request, scatter and wanted > 1):
            placed, limit = supply.place(request, job_context, left, scatter, whole)
            left -= placed
            if limit is not None:
                limits[limit] = self.bound[limit] = None
            if placed and request.has_alias and supply.template.bucket is None:
                self._routes.clear()  # An unmanaged node may have gained room.
            if not left:
                return Assignment(wanted, wanted)
        reasons = () if limits else self._explain(request, job_context)
        return Assignment(wanted, wanted - left, tuple(limits), reasons)

    def _request(self, constraint: Constraint, running: bool) -> tuple[Request, Constraint]:
        """Also return the job's kind: its terms, less the quantities, which vary most."""
        if known := self._requests.get((constraint, running)):
            return known
        forms = {type(part) for part in constraint.walk()}
        # A job that is already running may pass as exclusive on a node that is not empty.
        exempt = running and leaves.Exclusive in forms
        request = Request(
            constraint,
            self._axes.wants([{}] if exempt else constraint.needs()),
            steady=not exempt and constraint.trend() is not Trend.VARIES,
            reads_shared=not forms.isdisjoint(_SHARED),
            has_alias=leaves.Alias in forms,
        )
        kind = And(tuple([t for t in constraint.terms() if not isinstance(t, _QUANTITIES)]))
        self._requests[constraint, running] = request, kind
        return request, kind

    def _route(self, kind: Constraint, job_context: JobContext) -> _Route:
        def ranked(supplies: Iterable[BucketSupply]) -> list[BucketSupply]:
            fitting = [s for s in supplies if kind.evaluate(s.template, job_context).satisfied]
            return sorted(fitting, key=lambda s: -preference(kind, s.template, job_context))

        route = _Route(ranked(self._unmanaged), ranked(self.cloud.values()), self._axes)
        if not any(isinstance(part, _SHARED) for part in kind.walk()):
            self._routes[kind] = route
        return route

    def _explain(self, request: Request, job_context: JobContext) -> tuple[str, ...]:
        if request not in self._reasons or request.reads_shared:
            reasons: list[str] = []
            for supply in [*self._unmanaged[:_UNMANAGED_EXPLAINED], *self.cloud.values()]:
                verdict = request.constraint.evaluate(supply.template, job_context)
                short = (
                    "is unmanaged, and has too little room"
                    if supply.template.bucket is None
                    else "too little of a shared counter is left for the whole job"
                )
                reasons += verdict.reasons or [f"{supply.template.label}: {short}"]
            self._reasons[request] = tuple(reasons) or ("there are no buckets",)
        return self._reasons[request]
