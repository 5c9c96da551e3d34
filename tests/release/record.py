"""Use a release for a minute, with real Slurm and the emulator, and keep what it leaves behind.

Run it in a checkout of the release, with that checkout's Python:

    PYTHONPATH=. .venv/bin/python path/to/record.py FOLDER

It is written against the harness of b930c2f. What it has recorded is never edited.
"""

import json
import re
import socket
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from slurm_gcp.cli.main import COMMANDS
from slurm_gcp.sandbox.install import find_slurm
from tests.harness import A, World

HOUR = 3600
SUBNETWORK = "projects/demo/regions/us-central1/subnetworks/default"
TEMPLATES = {
    "cpu": {"machine_type": "c2-standard-8"},
    "whole": {"machine_type": "c2-standard-4"},
    "scarce": {"machine_type": "n2-standard-8"},
    "capped": {"machine_type": "c2d-standard-8"},
    "paused": {"machine_type": "c2-standard-8"},
    "broken": {"machine_type": "c2-standard-8"},
    "spot": {"machine_type": "c2-standard-8", "spot": True},
    "flex": {"machine_type": "a3-highgpu-8g"},
    "slow": {"machine_type": "c2-standard-8"},
}
NODESETS = {
    "cpu": {"node_count_dynamic_max": 6, "enable_maintenance_reservation": True},
    "whole": {"enable_placement": True},
    "scarce": {"capacity_cooldown": HOUR},
    "capped": {"capacity_cooldown": HOUR},
    "broken": {"max_boot_failures": 1},
    "flex": {"dws_flex": {"enabled": True}},
}
SLURM = {"SuspendTime": HOUR, "SuspendTimeout": 600, "ResumeTimeout": HOUR}
# These only read, or are dry runs, so each sees the same cluster.
REPORTS = [
    ["status", "--all", "--nodes"],
    ["doctor"],
    ["resume", "c-cpu-5,c-paused-0,other", "--dry-run"],
    ["suspend", "c-cpu-[0-5],c-whole-0,other", "--dry-run"],
    ["sync", "--dry-run"],
    ["hold", "c-cpu-0,c-cpu-5", "--dry-run"],
    ["release", "c-cpu-1", "--dry-run"],
    ["pause", "cpu", "--dry-run"],
    ["reopen", "--dry-run"],
    ["teardown", "--dry-run", "--force"],
    ["match", "{ncpus: 4}"],
    ["match", "{ncpus: 4}", "--zone", A],
    ["forecast"],
    ["reclaim", "1", "--dry-run"],
    ["cost", "--by", "account,user,partition,nodeset,job"],
    ["why", "c-broken-0"],
]


def configure(world):
    nodesets = {
        name: {
            "instance_template": world.cloud.add_template(name, **template),
            "subnetwork": SUBNETWORK,
            "node_count_dynamic_max": 2,
            **NODESETS.get(name, {}),
        }
        for name, template in TEMPLATES.items()
    }
    partitions = {
        name: {"partition_nodeset": [name], "enable_job_exclusive": name in ("whole", "flex")}
        for name in nodesets
    }
    limits = {"max_nodes": 20, "accounts": {"Physics/2": {"max_nodes": 1}}}
    prices = {"c2-standard-8": {"STANDARD": 3600, "SPOT": 900}, "c2-standard-4": 1800}
    world.setup(nodesets, top={"partitions": partitions, "limits": limits, "prices": prices})


def use(world):
    """Meet each kind of trouble once. Return the jobs, by what befell them."""
    cloud, jobs = world.cloud, {}

    def submit(name, partition, *options):
        jobs[name] = world.submit("-p", partition, "-J", name, *options)
        return jobs[name]

    def told(job, words, **options):
        world.until(lambda: words in world.field(job, "admin_comment"), words, **options)

    cloud.exhaust(machine_type="n2-standard-8")
    cloud.exhaust(model="FLEX_START")
    cloud.set_quota("C2D_CPUS", 4)
    world.cluster.break_boot("c-broken-[0-1]")
    world.cli("pause", "paused", "--reason", "new image")
    submit("running", "cpu", "-w", "c-cpu-0", "--account=Physics/2")
    submit("exclusive", "whole", "-N2", "--account=Bio.Lab")
    submit("ended", "cpu", "-w", "c-cpu-[1-2]", "--account=chemistry")
    submit("preemption", "spot", "-w", "c-spot-0")
    for job in jobs.values():
        world.until_job(job, "RUNNING", syncing=True)
    world.sync()
    time.sleep(2)
    world.sync()
    world.cluster.run("scancel", str(jobs["ended"]))
    world.cli("hold", "c-cpu-1", "--for", "4h")
    world.scontrol("update", "nodename=c-cpu-2", "state=POWER_DOWN")
    cloud.announce_maintenance("c-cpu-0", time.time() + 24 * HOUR, time.time() + 28 * HOUR)
    told(submit("limit", "cpu", "-w", "c-cpu-3", "--account=Physics/2"), "limit")
    told(submit("stockout", "scarce"), "stockout")
    told(submit("quota", "capped"), "quota")
    told(submit("pause", "paused"), "new image", syncing=True)
    told(submit("flex_start", "flex"), "flex-start", syncing=True)
    submit("stopped", "broken", "-w", "c-broken-0")
    world.until(lambda: cloud.instance("c-broken-0"), "a VM that will not boot")
    cloud.stop("c-broken-0")
    cloud.preempt("c-spot-0")
    told(jobs["stopped"], "boot failures in a row", syncing=True)
    world.until(lambda: not {"c-cpu-2", "c-spot-0"} & set(cloud.names()), syncing=True)
    world.until_job(jobs["preemption"], "PENDING", syncing=True)
    world.sync()

    cloud.switches.operation_seconds = HOUR
    resume = world.spawn("resume.py", "c-slow-0")
    world.until(lambda: cloud.instance("c-slow-0"), "a launch under way")
    time.sleep(1)
    resume.kill()
    resume.communicate()
    return jobs


def in_slurm(world, jobs):
    def rows(keys, *argv):
        lines = world.cluster.run(*argv).splitlines()
        return [dict(zip(keys, line.split("|"), strict=False)) for line in lines]

    columns = "NodeList:|,StateComplete:|,Reason:"
    nodes = rows(("name", "state", "reason"), "sinfo", "-haN", "-O", columns)
    fields = ("JobID", "State", "Reason", "StartTime", "Partition", "Account", "ReqNodes",
              "NumNodes", "RestartCnt", "admin_comment")  # fmt: skip
    reservations = [
        dict(re.findall(r"(ReservationName|StartTime|EndTime|Nodes|Flags|Users)=(\S+)", line))
        for line in world.scontrol("-o", "show", "reservation").splitlines()
    ]
    return {
        "settings": SLURM,
        "nodes": nodes,
        "jobs": {
            name: {key: world.field(job, key) for key in fields} for name, job in jobs.items()
        },
        "reservations": reservations,
    }


def dump(path):
    """As sqlite3's own dump, but with every digit of each time."""
    with closing(sqlite3.connect(path)) as database:
        schema = database.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")
        # Triggers come last, or loading the rows would fire them.
        for kind, name, sql in sorted(schema, key=lambda row: row[0] != "table"):
            yield f"{sql};"
            for row in database.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                yield f"INSERT INTO {name} VALUES ({', '.join(map(literal, row))});"
        yield f"PRAGMA user_version = {database.execute('PRAGMA user_version').fetchone()[0]};"


def literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)


def flags(world):
    """Return each command's options, short and long."""
    commands = [[], *([name] for name in COMMANDS)]
    actions = world.cli("sandbox", "--help").out.partition("\nactions:\n")[2]
    commands += [["sandbox", name] for name in re.findall(r"^    ([a-z-]+)\b", actions, re.M)]
    texts = {" ".join(["slurm-gcp", *argv]): world.cli(*argv, "--help").out for argv in commands}
    for script in ("resume.py", "suspend.py", "slurmsync.py"):
        texts[script] = world.program(script, "--help").out
    return {
        command: sorted(re.findall(r"(?:^  |, )(--?[a-z][a-z-]*)", options(text), re.M))
        for command, text in texts.items()
    }


def options(help_text):
    return "\n".join(re.findall(r"^  -\S+(?: \S+)*", help_text, re.M))


def record(world, folder):
    configure(world)
    # The private cluster's slurm.conf defines the partitions itself, which `conf` refuses.
    results = [(["conf", "--dry-run"], world.cli("conf", "--dry-run", "--json"))]
    world.start(**SLURM).env["SLURM_TIME_FORMAT"] = "%s"
    began = time.time()
    jobs = use(world)
    host = socket.gethostname().partition(".")[0]

    def save(name, content):
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        text = text.replace(str(world.folder), "@FOLDER@").replace(world.cloud.url, "@CLOUD@")
        text = text.replace(str(Path(sys.prefix)), "/opt/slurm-gcp")
        text = re.sub(rf'(slurm_controller": "|cluster c on ){re.escape(host)}', r"\1@HOST@", text)
        (folder / name).write_text(text + "\n")

    save("state.sql", "\n".join(dump(world.state_dir / "state.db")))
    save("slurm.json", in_slurm(world, jobs))
    site = {"began": began, "ended": time.time(), "config": world.config, "templates": TEMPLATES}
    save("site.json", site)
    kept = ("name", "id", "zone", "status", "creationTimestamp", "machineType", "labels")
    made = [
        {"method": call.method, "version": call.version, "params": call.params, "body": call.body}
        for call in world.cloud.calls
        if call.method.endswith(".insert")
    ]
    vms = [{key: vm[key] for key in kept} for vm in world.cloud.instances()]
    save("cloud.json", {"vms": vms, "inserts": made})
    reports = [*REPORTS, *(["why", str(job)] for job in jobs.values())]
    reports.append(["cost", "--until", time.strftime("%FT%T+00:00", time.gmtime())])
    reports.append(["init", "--project=demo", "--template=cpu", f"--subnetwork={SUBNETWORK}",
                    "--dry-run", "--config", str(world.folder / "first.yaml")])  # fmt: skip
    results += [(argv, world.cli(*argv, "--json")) for argv in reports]
    lines = (
        json.dumps({"argv": argv, "status": result.status, "json": result.json})
        for argv, result in results
    )
    save("reports.jsonl", "\n".join(lines))
    save("metrics.prom", (world.state_dir / "metrics.prom").read_text().rstrip())
    save("flags.json", flags(world))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        with World(Path(scratch), patch, find_slurm) as lab:
            record(lab, Path(sys.argv[1]))
