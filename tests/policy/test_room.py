"""Sharing out the room under the limits."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.cluster import Job
from slurm_gcp.model.limit_scopes import ancestors, scope_of
from slurm_gcp.policy.room import Charged, Demand, Option, Supply, plan

ROOT, X = ("root",), ("root", "*", "x")
ONE = {"nodes": 1}
NODES = {name: [f"{name}{number}" for number in range(8)] for name in "no"}


def demand(number, nodes=1, account="x", nodesets="n", time_limit=None, het_id=None, **more):
    job = Job(number, str(number), "PENDING", account=account, time_limit=time_limit, het_id=het_id)
    options = tuple(Option(name, scope_of("main", account), nodes) for name in nodesets)
    return Demand(job, options, **more)


def vm(account="x", **more):
    return Charged(scope_of("main", account), ONE, **more)


def planned(maxima, vms, *demands):
    supply = Supply(
        {level: {"nodes": most} for level, most in maxima.items()},
        dict.fromkeys(NODES, ONE),
        NODES,
        {name: {node: vms[node] for node in nodes if node in vms} for name, nodes in NODES.items()},
        {
            name: [node for node in reversed(nodes) if node not in vms]
            for name, nodes in NODES.items()
        },
    )
    return plan(demands, supply)


def allowed(result):
    return {
        ruling.demand.job.id: {n for o in ruling.demand.options for n in NODES[o.nodeset]}
        - ruling.excluded
        for ruling in result.rulings
    }


def test_nothing_is_written_on_jobs_that_all_fit():
    result = planned({X: 3}, {"n0": vm()}, demand(1), demand(2))
    assert not any(ruling.excluded for ruling in result.rulings)


def test_an_account_gets_its_own_vms_static_nodes_and_its_room_and_others_everything():
    vms = {"n0": vm(), "n1": vm("y", idle=True), "n2": vm("", open_to_all=True)}
    result = planned({X: 2}, vms, demand(1, tasks=50), demand(2, account="y"))
    assert allowed(result) == {1: {"n0", "n2", "n7"}, 2: set(NODES["n"])}


def test_a_job_that_can_never_fit_holds_up_nobody():
    result = planned({ROOT: 2}, {}, demand(1, nodes=3), demand(2))
    large, small = result.rulings
    assert large.blocked and large.failure.never_fits and not small.excluded and not result.kept


def test_only_a_job_that_ends_in_time_may_pass_one_that_waits_for_several_nodes():
    later = [demand(2), demand(3, time_limit=600), demand(4, time_limit=7200)]
    result = planned({ROOT: 2}, {"n0": vm(busy_for=3600)}, demand(1, nodes=2), *later)
    assert allowed(result) == {1: {"n0", "n7"}, 2: set(), 3: {"n0", "n7"}, 4: set()}


def test_vms_that_the_first_job_cannot_use_are_let_go_the_idle_ones_first():
    vms = {"o0": vm(), "o1": vm(idle=True), "o2": vm()}
    result = planned({ROOT: 3}, vms, demand(1, nodes=2), demand(2, nodesets="o", tasks=9))
    assert result.in_the_way == ["o1"] and allowed(result)[2] == {"o2"}


def test_a_job_that_waits_for_something_else_takes_room_from_no_other():
    result = planned({X: 1}, {}, demand(1, nodesets="o", runnable=False), demand(2))
    assert allowed(result) == {1: set(), 2: {"n7"}}


def test_the_parts_of_a_heterogeneous_job_count_together():
    parts = [demand(1, het_id=1), demand(2, nodesets="o", het_id=1)]
    assert all(ruling.failure.never_fits for ruling in planned({X: 1}, {}, *parts).rulings)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    maxima=st.dictionaries(st.sampled_from([ROOT, X]), st.integers(0, 6), min_size=1),
    vms=st.dictionaries(
        st.sampled_from([*NODES["n"][:3], *NODES["o"][:3]]),
        st.builds(vm, st.sampled_from("xy"), idle=st.booleans()),
    ),
    jobs=st.lists(
        st.tuples(
            st.integers(1, 4), st.sampled_from("xy"), st.sampled_from("no"), st.integers(1, 5)
        ),
        min_size=1,
        max_size=6,
    ),
)
def test_whatever_slurm_places_fits_and_the_first_job_that_fits_is_not_held(maxima, vms, jobs):
    demands = [demand(n, *job[:3], tasks=job[3]) for n, job in enumerate(jobs, 1)]
    result = planned(maxima, vms, *demands)
    rulings, nodes = {ruling.demand.job.id: ruling for ruling in result.rulings}, allowed(result)
    for level, most in maxima.items():
        room = max(0, most - sum(level in ancestors(found.scope) for found in vms.values()))
        inside = [d for d in demands if level in ancestors(d.options[0].scope)]
        placeable = [d for d in inside if not rulings[d.job.id].blocked]
        new = {node for d in placeable for node in nodes[d.job.id]} - vms.keys()
        assert min(len(new), sum(d.tasks * d.options[0].nodes for d in placeable)) <= room
    (_, scope, count), first = demands[0].options[0], rulings[1]
    rooms = (
        most - sum(level in ancestors(found.scope) for found in vms.values())
        for level, most in maxima.items()
        if level in ancestors(scope)
    )
    assert not first.blocked or count > min(rooms)


def test_a_job_in_blocks_is_left_the_nodes_of_one_and_idle_vms_elsewhere_make_way():
    def left(vms):
        nodes = [f"c-n-{number}" for number in range(10)]
        free = [node for node in reversed(nodes) if node not in vms]
        supply = Supply({ROOT: {"nodes": 4}}, {"n": ONE}, {"n": nodes}, {"n": vms}, {"n": free})
        result = plan([demand(1, 4, block_size=4), demand(2, 4, block_size=4)], supply)
        return sorted(set(nodes) - result.rulings[0].excluded), result[2]

    assert left({}) == (["c-n-4", "c-n-5", "c-n-6", "c-n-7"], [])
    assert left({"c-n-1": vm(idle=True)}) == (["c-n-0", "c-n-1", "c-n-2", "c-n-3"], [])
    assert left({"c-n-9": vm(idle=True)})[1] == ["c-n-9"]
