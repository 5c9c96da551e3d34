"""A site as its administrator sees it: a configuration, the commands, the cloud and Slurm."""

import contextlib
import io
import json
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from slurm_gcp.cli import logs
from slurm_gcp.cli.main import execute
from slurm_gcp.cli.start import Start
from slurm_gcp.sandbox.cluster import Nodes, Partition
from slurm_gcp.sandbox.lab import Lab
from slurm_gcp.sandbox.timers import SHORT

A, B, C, F = (f"us-central1-{letter}" for letter in "abcf")
OURS = {"slurm_cluster_name": "c", "slurm_instance_role": "compute"}
# slurm.conf without the requeue_on_resume_failure that conf writes for newer releases.
NO_REQUEUE_ENDS = {"SchedulerParameters": SHORT.slurm["SchedulerParameters"]}


def members(partition):
    return [*partition.get("partition_nodeset", ()), *partition.get("partition_nodeset_tpu", ())]


def over_subscribe(partition):
    whole = partition.get("enable_job_exclusive") or partition.get("partition_nodeset_tpu")
    return "EXCLUSIVE" if whole else None


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class World(Lab):
    """Cluster `c`. Unless told otherwise: nodeset `n` of ten nodes, in partition `main`."""

    def __init__(self, folder, monkeypatch, find_install):
        super().__init__(folder)
        self._monkeypatch = monkeypatch
        self._find_install = find_install
        self.cluster = None
        conf = folder / "slurm.conf"
        conf.write_text("SlurmctldHost=ctl\nResumeTimeout=300\n")
        monkeypatch.setenv("SLURM_CONF", str(conf))
        self.setup()

    def nodeset(self, name="n", machine_type="c2-standard-8", template=None, **keys):
        """Return a nodeset's settings. `template` holds arguments for the emulator's template."""
        link = self.cloud.add_template(name, machine_type, **(template or {}))
        subnetwork = "projects/demo/regions/us-central1/subnetworks/default"
        base = {"instance_template": link, "subnetwork": subnetwork, "node_count_dynamic_max": 10}
        return base | keys

    def setup(self, nodesets=None, *, exclusive=False, top=None, **keys):
        """Configure `nodesets`, or else nodeset `n` from `keys`. `top` has top-level keys."""
        nodesets = nodesets or {"n": self.nodeset(**keys)}
        main = {"partition_nodeset": list(nodesets), "enable_job_exclusive": exclusive}
        self.config = {
            "project": "demo",
            "slurm_cluster_name": "c",
            "nodeset": nodesets,
            "partitions": {"main": main},
            **(top or {}),
        }
        self.configure(self.config)

    def setup_tpus(self, node_type="v3-32", *, top=None, **keys):
        """Configure TPU nodeset `t`, of eight nodes, in partition `main`."""
        tpus = {"zone": B, "node_type": node_type, "node_count_dynamic_max": 8} | keys
        self.config = {
            "project": "demo",
            "slurm_cluster_name": "c",
            "nodeset_tpu": {"t": tpus},
            "partitions": {"main": {"partition_nodeset_tpu": ["t"]}},
            **(top or {}),
        }
        self.configure(self.config)

    def nodesets(self):
        return self.config.get("nodeset", {}) | self.config.get("nodeset_tpu", {})

    def start(
        self,
        *,
        timers=SHORT,
        accounts=(),
        more_nodes=(),
        resume_program=None,
        suspend_program=None,
        **settings,
    ):
        """Start real Slurm with the configured nodes, one CPU each. `settings` go to slurm.conf.

        With `accounts` it has slurmdbd, and the user belongs to each.
        """
        nodes, hosts = list(more_nodes), {}
        for weight, (name, nodeset) in enumerate(self.nodesets().items(), 1):
            fixed = nodeset.get("node_count_static", 0)
            names = [f"c-{name}-{i}" for i in range(fixed + nodeset["node_count_dynamic_max"])]
            conf = {"Weight": weight, **nodeset.get("node_conf", {})}
            nodes.append(Nodes(names, conf, bootable=len(names) <= 100))
            hosts[name] = names
        partitions = [
            Partition(
                name,
                [node for member in members(partition) for node in hosts[member]],
                {"OverSubscribe": over_subscribe(partition)},
            )
            for name, partition in self.config["partitions"].items()
        ]
        if accounts:
            database = self.start_accounting(self._find_install())
            database.enrol(accounts)
            settings = {**database.settings, **settings}
        hooks = {"resume_program": resume_program, "suspend_program": suspend_program}
        self.cluster = self.start_slurm(
            self._find_install(),
            timers=timers,
            nodes=nodes,
            partitions=partitions,
            settings=settings,
            **{key: value for key, value in hooks.items() if value},
        )
        self._monkeypatch.setenv("SLURM_CONF", str(self.cluster.conf))
        return self.cluster

    def cli_on_login_node(self, *argv, **variables):
        """Run a command where there are Slurm's commands and no configuration."""
        bare = {"PATH": self.cluster.bin_dir, "SLURM_CONFIG_YAML": self.folder / "absent.yaml"}
        with self._monkeypatch.context() as patch:
            for name, value in (bare | variables).items():
                patch.setenv(name, str(value))
            return self.cli(*argv)

    def cli(self, *argv, stdin=""):
        """Run `slurm-gcp` in this process."""
        start, out, err = Start(None, self.bin / "slurm-gcp"), io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            self._monkeypatch.context() as patch,
        ):
            patch.setattr("sys.stdin", io.StringIO(stdin))
            logs.begin(start)
            try:
                status = execute([str(each) for each in argv], start)
            except SystemExit as stop:
                status = stop.code
        assert "Traceback" not in err.getvalue(), err.getvalue()
        return Result(status, out.getvalue(), err.getvalue())

    def spawn(self, program, *argv, **options):
        """Start one of the installed programs as a process of its own."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([self.bin / program, *argv], **streams | options)

    def program(self, program, *argv, **options):
        process = self.spawn(program, *argv, **options)
        out, err = process.communicate(timeout=120)
        return Result(process.returncode, out, err)

    def resume(self, hosts, *options, jobs=None):
        """Resume by hand. `jobs` maps job ids to hostlists, for a resume file."""
        with self._monkeypatch.context() as patch:
            if jobs is not None:
                patch.setenv("SLURM_RESUME_FILE", str(self.resume_file(hosts, jobs)))
            return self.cli("resume", hosts, *options)

    def resume_file(self, hosts, jobs):
        entries = [
            {"job_id": job, "nodes_alloc": nodes, "nodes_resume": nodes, "partition": "main"}
            for job, nodes in jobs.items()
        ]
        path = self.folder / f"resume-{os.urandom(4).hex()}.json"
        path.write_text(json.dumps({"all_nodes_resume": hosts, "jobs": entries}))
        return path

    def sync(self, *options):
        return self.cli("sync", *options)

    def log(self, name):
        path = Path(self.log_dir, f"{name}.log")
        return path.read_text() if path.is_file() else ""

    def inserts(self):
        """Return the body of every bulk insert that the cloud was sent."""
        return [call.body for call in self.cloud.calls if call.method.endswith(".bulkInsert")]

    def submit(self, *options, script="sleep 600"):
        return self.cluster.sbatch(*options, "--wrap", script)

    def field(self, job, name):
        """Return one of squeue's fields, such as RestartCnt or admin_comment."""
        return self.cluster.run("squeue", "-hat", "all", "-j", str(job), "-O", f"{name}:").strip()

    def reason(self, node):
        return self.cluster.run("sinfo", "-haN", "-n", node, "-O", "Reason:").split("\n")[0].strip()

    def scontrol(self, *argv):
        return self.cluster.run("scontrol", *argv)

    def until(self, predicate, what="the condition", *, syncing=False, timeout=90):
        """Wait for a condition, running sync between looks if asked."""

        next_sync = 0

        def look():
            nonlocal next_sync
            if (value := predicate()) or not syncing or time.monotonic() < next_sync:
                return value
            self.sync()
            # Passes with no pause between them would take the CPU from Slurm and the hooks.
            next_sync = time.monotonic() + 0.6
            return predicate()

        return self.cluster.wait_until(look, what, timeout)

    def until_job(self, job, state, **options):
        self.until(lambda: self.cluster.job_state(job) == state, f"job {job} {state}", **options)

    def until_node(self, node, *flags, without=(), **options):
        def arrived():
            state = self.cluster.node_state(node)
            return state >= set(flags) and state.isdisjoint(without)

        self.until(arrived, f"{node} is {flags} and not {without}", **options)
