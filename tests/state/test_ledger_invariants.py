"""Any sequence of operations leaves totals that agree with the entries and the maxima."""

import sqlite3
from collections import Counter, defaultdict

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from slurm_gcp.model.limit_scopes import EVERY_PARTITION
from slurm_gcp.state.ledger import Entry, Ledger
from slurm_gcp.state.migrations import migrate

OWNERS = {"1": ("root", "a", "x"), "2": ("root", "a", "y"), "3": ("root", "b", "x")}
POOLS = ("res", "open")
MAXIMA = {
    ("root",): {"vcpus": 14},
    ("root", "a"): {"vcpus": 10, "gpus": 4},
    ("root", EVERY_PARTITION, "x"): {"vcpus": 7},
}

keys = st.sampled_from("klmn")
owners = st.sampled_from(sorted(OWNERS))
pools = st.sampled_from(sorted(POOLS))
sizes = st.fixed_dictionaries(
    {"nodes": st.just(1), "vcpus": st.integers(1, 5), "gpus": st.integers(0, 2)}
)


def empty_ledger():
    db = sqlite3.connect(":memory:")
    migrate(db)
    ledger = Ledger(db, MAXIMA)
    ledger.set_reservation("res", 2, in_use=0)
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
        after = self.ledger.entries(), self.ledger.usage()
        operation()
        assert (self.ledger.entries(), self.ledger.usage()) == after
        return result, wrote

    def assert_within_limits(self, owner, pool, resources):
        _, partition, account = OWNERS[owner]
        for level in ("root",), ("root", partition), ("root", EVERY_PARTITION, account):
            for resource, maximum in MAXIMA.get(level, {}).items():
                if resources.get(resource):
                    assert self.ledger.usage()[level][resource] <= maximum
        assert pool != "res" or sum(entry.pool == pool for entry in self.ledger.entries()) <= 2

    @rule(owner=owners, key=keys, size=sizes)
    def add_a_placeholder(self, owner, key, size):
        if not self.ledger.known_keys([key]):
            entry = Entry(key, owner, OWNERS[owner], "open", size)
            self.twice(lambda: self.ledger.add_placeholders([entry]))

    @rule(names=st.sets(keys))
    def remove_placeholders(self, names):
        real = [entry for entry in self.ledger.entries() if not entry.placeholder]
        self.twice(lambda: self.ledger.remove_placeholders(names))
        assert [entry for entry in self.ledger.entries() if not entry.placeholder] == real

    @rule(owner=owners, names=st.sets(keys, min_size=1), size=sizes, pool=pools)
    def admit_all(self, owner, names, size, pool):
        refusal, wrote = self.twice(
            lambda: self.ledger.admit_all(owner, OWNERS[owner], names, size, pool)
        )
        if refusal:
            assert refusal.used + refusal.asked > refusal.maximum
            assert not wrote
        else:
            self.assert_within_limits(owner, pool, size)
            held = [(e.key, e.owner) for e in self.ledger.entries() if e.key in names]
            assert held == [(key, owner) for key in sorted(names)]

    @rule(live=st.dictionaries(keys, st.tuples(owners, pools, sizes)), keep=st.sets(keys))
    def replay(self, live, keep):
        entries = [Entry(key, o, OWNERS[o], pool, size) for key, (o, pool, size) in live.items()]
        kept = {e.key for e in self.ledger.entries() if e.owner} & keep
        self.twice(lambda: self.ledger.replay(entries, keep))
        owned = [e for e in self.ledger.entries() if e.owner]
        assert {e.key for e in owned} == kept | live.keys()

        def terms(entry):
            return entry.key, entry.owner, entry.scope, entry.pool, entry.resources["vcpus"]

        assert sorted(terms(e) for e in owned if e.key in live) == sorted(map(terms, entries))

    @rule(names=st.sets(keys))
    def remove_keys(self, names):
        self.twice(lambda: self.ledger.remove_keys(names))

    @invariant()
    def totals_are_sums_over_the_entries(self):
        expected = defaultdict(Counter)
        for entry in self.ledger.entries():
            scope = entry.scope
            for level in scope[:1], scope[:2], scope, ("root", EVERY_PARTITION, scope[2]):
                expected[level].update(entry.resources)
        assert self.ledger.usage() == expected


TestLedgerInvariants = LedgerMachine.TestCase
TestLedgerInvariants.settings = settings(
    max_examples=40, stateful_step_count=25, derandomize=True, deadline=None
)
