"""A site with nothing wrong, so that each test can break one thing.

Its scontrol is a stand-in that prints files. tests/cluster/test_doctor.py has the real one.
"""

import getpass
import time

import pytest

from slurm_gcp.config.load import load
from slurm_gcp.state.files import Files
from slurm_gcp.state.store import State
from slurm_gcp.sync.run import LAST_GOOD_PASS, LAST_PASS

SCONTROL = """#!/bin/sh
for last; do :; done
exec /bin/cat "${0%/*}/answer-$last"
"""


class Clinic:
    def __init__(self, world):
        self.world, self.cloud, self.folder = world, world.cloud, world.folder
        self.slurm_bin = world.folder / "no-slurm"
        self.slurm_bin.mkdir()
        (self.slurm_bin / "scontrol").write_text(SCONTROL)
        (self.slurm_bin / "scontrol").chmod(0o755)
        (world.folder / "key.json").chmod(0o600)
        self.answer("--version", "slurm 22.05.8")
        self.answer("partition")
        self.slurm_conf()
        self.nodes()
        self.synced(last=0, good=0)

    def answer(self, question, *lines):
        (self.slurm_bin / f"answer-{question}").write_text("".join(f"{x}\n" for x in lines))

    def slurm_conf(self, *lines, **changes):
        settings = {
            "SlurmctldHost": "ctl(10.0.0.2)",
            "SlurmUser": getpass.getuser(),
            "ResumeProgram": self.world.bin / "resume.py",
            "SuspendProgram": self.world.bin / "suspend.py",
            "ResumeFailProgram": self.world.bin / "suspend.py",
            "ResumeRate": 0,
            "ResumeTimeout": 300,
            "PrivateData": "cloud",
            "SlurmctldParameters": "cloud_reg_addrs,enable_configless",
            "PartitionName": "main Nodes=c-n-[0-9] SuspendTime=300",
        }
        pairs = [f"{k}={v}" for k, v in (settings | changes).items() if v is not None]
        (self.folder / "slurm.conf").write_text("\n".join([*pairs, *lines, ""]))
        self.answer("config", *pairs)

    def nodes(self, *more, count=10, cpus=8, memory=31408, gres="(null)", sets="n"):
        size = f"CPUTot={cpus} RealMemory={memory} Gres={gres} Partitions=main"
        state = "State=IDLE+CLOUD+POWERED_DOWN"
        ours = (f"NodeName=c-{s}-{i} {size} {state}" for s in sets for i in range(count))
        self.answer("node", *ours, *more)

    def synced(self, *, last, good):
        """Record passes that many seconds ago."""
        state = State(load(self.world.config_path)[0], Files(None))
        for key, age in ((LAST_PASS, last), (LAST_GOOD_PASS, good)):
            state.notes.put(key, None if age is None else time.time() - age)
        state.database.close()

    def problems(self, *options):
        result = self.world.cli("doctor", "--json", *options)
        found = [each for each in result.json["findings"] if each["status"] != "ok"]
        assert all(each["fix"] and each["message"] for each in found)
        assert result.status == any(each["status"] == "failed" for each in found)
        assert not result.err
        return found

    def only(self, status, check, words, *options):
        """Expect exactly one finding that is not ok."""
        found = self.problems(*options)
        assert [(each["status"], each["check"]) for each in found] == [(status, check)], found
        assert words in " ".join(found[0][key] for key in ("subject", "message", "fix"))
        return found[0]


@pytest.fixture
def clinic(world):
    return Clinic(world)
