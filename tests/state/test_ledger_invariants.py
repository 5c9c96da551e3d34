"""Any sequence of operations leaves totals that agree with the entries and the maxima."""

import sqlite3
from collections import Counter, defaultdict

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from slurm_gcp.model.limit_scopes import EVERY_PARTITION
from slurm_gcp.state.ledger import Entry, Ledger, Report
from slurm_gcp.state.migrations import migrate

OWNERS = {"1": ("root", "a", "x"), "2": ("root", "a", "y"), "3": ("root", "b", "x")}
POOLS = {"res": {"vcpus": 8, "gpus": 3}, "open": None}
MAXIMA = {
    ("root",): {"vcpus": 14},
    ("root", "a"): {"vcpus": 10, "gpus": 4},
    ("root", EVERY_PARTITION, "x"): {"vcpus": 7},
}

keys = st.sampled_from("klmn")
owners = st.sampled_from(sorted(OWNERS))
pools = st.sampled_from(sorted(POOLS))
sizes = st.fixed_dictionaries({"vcpus": st.integers(1, 5), "gpus": st.integers(0, 2)})
any_sizes = sizes | st.dictionaries(st.sampled_from(["vcpus", "gpus"]), st.integers(-1, 9))


def empty_ledger():
    db = sqlite3.connect(":memory:")
    migrate(db)
    ledger = Ledger(db, MAXIMA)
    for owner, queue in OWNERS.items():
        ledger.set_owner(owner, queue)
    for pool, capacity in POOLS.items():
        ledger.set_pool(pool, capacity)
    return db, ledger


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.db, self.ledger = empty_ledger()

    def teardown(self):
        self.db.close()

    def twice(self, operation):
        """Run an operation, show that a repeat adds nothing, and say whether it wrote."""
        before = self.db.total_changes
        result = operation()
        wrote = self.db.total_changes != before
        after = self.ledger.entries(), self.ledger.usage(), self.ledger.pools()
        operation()
        assert (self.ledger.entries(), self.ledger.usage(), self.ledger.pools()) == after
        return result, wrote

    def assert_within_limits(self, owner, pool, resources):
        _, partition, account = OWNERS[owner]
        for queue in ("root",), ("root", partition), ("root", EVERY_PARTITION, account):
            for resource, maximum in MAXIMA.get(queue, {}).items():
                if resources.get(resource):
                    assert self.ledger.usage()[queue][resource] <= maximum
        free = self.ledger.pools()[pool].free
        assert all(free.get(resource, 0) >= 0 for resource, n in resources.items() if n)

    @rule(
        report=st.builds(
            Report, keys, any_sizes, owners, st.none() | pools, st.booleans(), st.booleans()
        )
    )
    def update(self, report):
        result, wrote = self.twice(lambda: self.ledger.update(report))
        assert result in ("none", "placed", "requested") or not wrote

    @rule(owner=owners, key=keys, size=sizes, pool=pools)
    def request_and_admit(self, owner, key, size, pool):
        self.ledger.update(Report(key, size, owner))
        result, wrote = self.twice(lambda: self.ledger.admit(owner, key, pool))
        assert wrote == (result == "placed")
        if wrote:
            self.assert_within_limits(owner, pool, size)

    @rule(owner=owners, names=st.sets(keys, min_size=1), size=sizes, pool=pools)
    def admit_all(self, owner, names, size, pool):
        refusal, wrote = self.twice(
            lambda: self.ledger.admit_all(owner, OWNERS[owner], names, size, pool)
        )
        if refusal:
            assert refusal.excess > 0
            assert not wrote
        else:
            self.assert_within_limits(owner, pool, size)
            held = [(e.key, e.owner) for e in self.ledger.entries() if e.owner and e.key in names]
            assert held == [(key, owner) for key in sorted(names)]

    @rule(live=st.dictionaries(keys, st.tuples(owners, pools, sizes)), keep=st.sets(keys))
    def replay(self, live, keep):
        entries = [Entry(key, o, OWNERS[o], pool, size) for key, (o, pool, size) in live.items()]
        kept = {e.key for e in self.ledger.entries() if e.owner} & keep
        self.twice(lambda: self.ledger.replay(entries, keep))
        owned = [e for e in self.ledger.entries() if e.owner]
        assert {e.key for e in owned} == kept | live.keys()
        assert sorted((*e[:4], e.resources["vcpus"]) for e in owned if e.key in live) == sorted(
            (*e[:4], e.resources["vcpus"]) for e in entries
        )

    @rule(owner=st.none() | owners, key=st.none() | keys)
    def remove(self, owner, key):
        self.twice(lambda: self.ledger.remove(owner, key))

    @rule(names=st.sets(keys))
    def remove_keys(self, names):
        self.twice(lambda: self.ledger.remove_keys(names))

    @rule(owner=owners, pool=pools)
    def remove_an_owner_and_a_pool(self, owner, pool):
        self.twice(lambda: self.ledger.remove_owner(owner))
        self.twice(lambda: self.ledger.remove_pool(pool))

    @rule(owner=owners, pool=pools)
    def register(self, owner, pool):
        self.ledger.set_owner(owner, OWNERS[owner])
        self.ledger.set_pool(pool, POOLS[pool])

    @invariant()
    def totals_are_sums_over_the_entries(self):
        entries = self.ledger.entries()
        for state, actual in ("placed", self.ledger.usage()), ("requested", self.ledger.pending()):
            expected = defaultdict(Counter)
            for entry in (e for e in entries if e.state == state):
                queue = entry.queue
                for level in queue[:1], queue[:2], queue, ("root", EVERY_PARTITION, queue[2]):
                    expected[level].update(entry.resources)
            assert actual == expected
        for name, pool in self.ledger.pools().items():
            for state, actual in ("placed", pool.used), ("foreign", pool.foreign):
                inside = [e.resources for e in entries if (e.pool, e.state) == (name, state)]
                assert actual == sum(map(Counter, inside), Counter())
            taken = Counter(pool.used) + Counter(pool.foreign)
            assert pool.free == {r: n - taken[r] for r, n in pool.capacity.items()}
        placed = [e for e in entries if e.state == "placed"]
        assert self.ledger.counts() == (len(placed), sum(e.placeholder for e in placed))

    @invariant()
    def the_entries_rebuild_the_same_totals_in_another_order(self):
        db, rebuilt = empty_ledger()
        for e in reversed(self.ledger.entries()):
            if e.state != "lost":
                foreign = e.state == "foreign"
                rebuilt.update(Report(e.key, e.resources, e.owner, e.pool, e.placeholder, foreign))
        for read in Ledger.usage, Ledger.pending, Ledger.counts:
            assert read(rebuilt) == read(self.ledger)
        db.close()


TestLedgerInvariants = LedgerMachine.TestCase
TestLedgerInvariants.settings = settings(
    max_examples=40, stateful_step_count=25, derandomize=True, deadline=None
)
