"""Print the CPU time of demand planning and of ledger admission.

python tests/benchmarks/capacity.py
"""

import random
import sqlite3
import time
from functools import partial
from statistics import median

from slurm_gcp.model.limit_scopes import EVERY_PARTITION
from slurm_gcp.policy.forecast.demand import forecast
from slurm_gcp.policy.forecast.inputs import (
    Bucket,
    CloudNode,
    Demand,
    ForecastJob,
    ForecastLimits,
    NodesetLimits,
    SchedulerNode,
)
from slurm_gcp.state.ledger import Entry, Ledger
from slurm_gcp.state.migrations import migrate

NODESETS = 20
VM = {"nodes": 1, "vcpus": 8, "gpus": 0, "cost": 388_472}
SHAPE = {"ncpus": 8, "mem": 32_000}
ONE_BUCKET = (Bucket(id="b", vcpu_count=8, resources=SHAPE),)


def best_of(runs, work):
    times = []
    for _ in range(runs):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def one_cpu_jobs(count):
    """Twenty nodesets of 8-vCPU nodes, 100 each for 10,000 jobs. Each job names its nodeset."""
    names = [f"ns{index}" for index in range(NODESETS)]
    return Demand(
        buckets=tuple(
            Bucket(id=name, nodeset=name, vcpu_count=8, resources={"ncpus": 8}) for name in names
        ),
        limits=ForecastLimits(nodesets=dict.fromkeys(names, NodesetLimits(max_nodes=count // 100))),
        jobs=tuple(
            ForecastJob(
                id=i, constraints=[{"ncpus": 1, "node.nodeset": f"ns{i % NODESETS}"}], slots=1
            )
            for i in range(count)
        ),
    )


def scatter_jobs(count):
    """Jobs of two to eight nodes. The bucket fills halfway through the queue."""
    return Demand(
        buckets=(Bucket(id="b", resources=SHAPE, max_nodes=count * 5 // 8),),
        jobs=tuple(
            ForecastJob(id=i, constraints={"ncpus": 2}, nodes=2 + i % 7) for i in range(count)
        ),
    )


def all_different(count):
    rng = random.Random(1)
    return tuple(
        ForecastJob(
            id=i, constraints={"ncpus": rng.randint(1, 4), "mem": rng.randint(1, 16_000)}, slots=1
        )
        for i in range(count)
    )


def distinct_constraints(count):
    return Demand(buckets=ONE_BUCKET, jobs=all_different(count))


def half_used(count):
    """Nodes that have either CPUs or memory left, and so look roomy when taken together."""
    return tuple(
        SchedulerNode(
            name=f"n-{i}",
            resources=SHAPE,
            available={"ncpus": 0, "mem": 20_000 + i % 9_000} if i % 2 else {"mem": 0},
            jobs=("running",),
        )
        for i in range(count // 2)
    )


def partly_full_nodes(count):
    nodes = half_used(count)
    cloud = tuple(CloudNode(name=node.name, bucket="b") for node in nodes)
    return Demand(buckets=ONE_BUCKET, nodes=cloud, scheduler_nodes=nodes, jobs=all_different(count))


def unmanaged_nodes(count):
    return Demand(buckets=ONE_BUCKET, scheduler_nodes=half_used(count), jobs=all_different(count))


def time_demand(workload, count, runs):
    """Return the mean time from building the jobs to the result."""
    start = time.process_time()
    for _ in range(runs):
        forecast(workload(count))
    return (time.process_time() - start) / runs


def growth_of_demand(workload):
    """Ten small runs take turns with one large, so that both sizes meet the same noise."""
    rounds = [
        (time_demand(workload, 10_000, 10), time_demand(workload, 100_000, 1)) for _ in range(3)
    ]
    return *map(median, zip(*rounds, strict=True)), median(large / small for small, large in rounds)


def filled_ledger(count):
    """Ten entries to a job, and a new account for every ten jobs."""
    db = sqlite3.connect(":memory:", isolation_level=None)
    migrate(db)
    plenty = dict.fromkeys(VM, 10**15)
    ledger = Ledger(
        db, dict.fromkeys([("root",), ("root", "p"), ("root", EVERY_PARTITION, "a0")], plenty)
    )
    live = [
        Entry(f"hpc-cpu-{i}", f"job{i // 10}", ("root", "p", f"a{i // 100}"), "open", VM)
        for i in range(count)
    ]
    in_transaction(db, "COMMIT", ledger.replay, live)
    return db, ledger, live


def in_transaction(db, end, operation, *arguments):
    db.execute("BEGIN IMMEDIATE")
    assert operation(*arguments) is None
    db.execute(end)


def time_admission(live, keys, runs):
    db, ledger, _ = filled_ledger(live)
    names = [f"hpc-cpu-{i}-new" for i in range(keys)]
    arguments = ("new", ("root", "p", "a0"), names, VM, "open")
    return best_of(runs, partial(in_transaction, db, "ROLLBACK", ledger.admit_all, *arguments))


def main():
    print(f"{'Demand, CPU seconds':<22}{'10,000 jobs':>14}{'100,000 jobs':>14}{'ratio':>7}")
    workloads = one_cpu_jobs, scatter_jobs, distinct_constraints, partly_full_nodes, unmanaged_nodes
    for workload in workloads:
        small, large, growth = growth_of_demand(workload)
        name = workload.__name__.replace("_", " ")
        print(f"{name:<22}{small:>14.3f}{large:>14.3f}{growth:>7.1f}", flush=True)

    print("\nLedger in memory, CPU milliseconds, the best of several runs")
    few, many = time_admission(500, 4, 200), time_admission(50_000, 4, 200)
    print(f"admit 4 nodes, 500 live      {few * 1e3:7.2f}")
    print(f"admit 4 nodes, 50,000 live   {many * 1e3:7.2f}  ratio {many / few:.2f}")
    print(f"admit 5,000 nodes            {time_admission(500, 5_000, 5) * 1e3:7.2f}")
    _, ledger, live = filled_ledger(5_000)
    print(f"replay 5,000, none changed   {best_of(5, partial(ledger.replay, live)) * 1e3:7.2f}")


if __name__ == "__main__":
    main()
