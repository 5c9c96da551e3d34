"""Whatever the file holds, the result is settings that fit the schema, or one line of advice."""

import copy
import random
from pathlib import Path

import msgspec
import pytest
import yaml

from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import ConfigError

CASES = Path(__file__).parents[1] / "cases/config"
ROUNDS = 150
ODD_VALUES = [
    *(None, "", [], {}, True, -1, 0, 10**30, 1.5, float("nan"), "none", "1:00:00", "a\nb", "\0"),
    *("é²", "/", "us-central1-a", "SPOT", [None], [[1]], [{}], {"a": {"b": []}}, {"": 1}, {1: 2}),
]
ODD_BYTES = [
    *(bytes([byte]) for byte in b"\0\t\n\r :-[]{}\"'#|>%?\xff"),
    *(b"&a ", b"*a", b"<<: ", b"!!int ", b"! ", b"!%ed%a0%80 ", b"\n---\n", b"0x_", b'"\\ud800"'),
]
OURS = """
limits: {max_hourly_cost: 9, accounts: {a: {max_gpus: 1}}, partitions: {batch: {max_nodes: 3}}}
prices: {c2d-standard-112: {SPOT: 1}, n2-standard-2: 1}
reclaim: {qos: [low]}
compute_endpoint: http://127.0.0.1:1
munge_mount: {remote_mount: /etc/munge}
"""
SHORT = (CASES / "short.yaml").read_text() + OURS


def check(file, content):
    try:
        config = file.read(content)
    except ConfigError as error:
        messages = [str(error)]
    else:
        messages = file.warnings
        msgspec.convert(msgspec.to_builtins(config), Config)
    for message in messages:
        assert message.startswith(str(file.path))
        assert message.isprintable()


def slots(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from slots(tree[key])


@pytest.mark.parametrize(
    "text", [SHORT, (CASES / "terraform-newest.yaml").read_text()], ids=["ours", "googles"]
)
def test_an_odd_value_under_any_key(file, text):
    chance = random.Random(1)
    original = yaml.safe_load(text)
    for _ in range(ROUNDS):
        tree = copy.deepcopy(original)
        parent, key = chance.choice(list(slots(tree)))
        parent[key] = chance.choice(ODD_VALUES)
        check(file, yaml.dump(tree, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))


def test_damaged_bytes(file):
    chance = random.Random(1)
    for _ in range(ROUNDS * 5):
        data = bytearray(SHORT.encode())
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(data))
            data[start : start + chance.randrange(4)] = chance.choice(ODD_BYTES)
        check(file, bytes(data))
