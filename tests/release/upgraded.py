"""A site at the moment of its upgrade: all that a release left behind, and today's programs."""

import json
import re
import socket
import sqlite3
import time
import urllib.request
from contextlib import closing
from datetime import datetime
from pathlib import Path

from slurm_gcp.model.labels import label_value
from slurm_gcp.sandbox.slurm_conf import user_name

RECORDING = Path(__file__).with_name("b930c2f")
DAY = 86400
COLLECTIONS = {
    "resourcePolicies.insert": "resourcePolicies",
    "regionInstanceTemplates.insert": "instanceTemplates",
    "regionInstanceGroupManagers.insert": "instanceGroupManagers",
    "regionInstanceGroupManagerResizeRequests.insert": (
        "instanceGroupManagers/{instanceGroupManager}/resizeRequests"
    ),
}
# The nodes that Slurm chose for the jobs that named none.
PLACED_ON = {"stockout": "c-scarce-0", "quota": "c-capped-0", "flex_start": "c-flex-0"}


class Upgraded:
    """The recording, moved in time so that it has only just ended. Without Slurm at first."""

    def __init__(self, world):
        self.world = world
        site = json.loads((RECORDING / "site.json").read_text())
        self._period = (site["began"] - 31 * DAY, site["ended"] + 2 * DAY)
        self.shift = int(time.time() - site["ended"]) - 1
        self.slurm = json.loads(self.read("slurm.json"))
        self.jobs = {name: int(job["JobID"]) for name, job in self.slurm["jobs"].items()}
        self.reports = [json.loads(line) for line in self.read("reports.jsonl").splitlines()]
        for name, template in site["templates"].items():
            world.cloud.add_template(name, **template)
        world.config = site["config"]
        world.configure(world.config)
        world.state_dir.mkdir()
        with closing(sqlite3.connect(world.state_dir / "state.db")) as database:
            database.executescript(f"BEGIN; {self.read('state.sql')} COMMIT;")

    def read(self, name):
        def moved(seconds):
            is_time = self._period[0] <= int(seconds[0]) <= self._period[1]
            return str(int(seconds[0]) + self.shift * is_time)

        text = re.sub(r"(?<![\w.-])\d{10}\b", moved, (RECORDING / name).read_text())
        # Out of the range from which the emulator gives new VMs their ids.
        text = re.sub(r"\b41(0{14}\d{3})\b", r"31\1", text)
        host = label_value(socket.gethostname().partition(".")[0])
        return text.replace("@HOST@", host).replace("@FOLDER@", str(self.world.folder))

    def said(self, *argv):
        """Return the JSON that the release printed for the first command that starts thus."""
        return next(r["json"] for r in self.reports if tuple(r["argv"][: len(argv)]) == argv)

    def lose_database(self):
        for path in self.world.state_dir.glob("state.db*"):
            path.unlink()

    def restore_cloud(self):
        cloud, recorded = self.world.cloud, json.loads(self.read("cloud.json"))
        cloud.exhaust(model="FLEX_START")
        for call in recorded["inserts"]:
            path = "projects/{project}/regions/{region}/" + COLLECTIONS[call["method"]]
            url = f"{cloud.url}/compute/{call['version']}/{path.format(**call['params'])}"
            body, headers = json.dumps(call["body"]).encode(), {"Content-Type": "application/json"}
            urllib.request.urlopen(urllib.request.Request(url, body, headers)).close()
        for vm in recorded["vms"]:
            created = datetime.fromisoformat(vm["creationTimestamp"]).timestamp() + self.shift
            policy = vm["labels"].get("slurm_placement")
            cloud.add_instance(
                vm["name"],
                vm["zone"].rpartition("/")[2],
                id=vm["id"],
                labels=vm["labels"],
                status=vm["status"],
                age=time.time() - created,
                machine_type=vm["machineType"].rpartition("/")[2],
                resourcePolicies=[policy] if policy else [],
            )

    def restore_slurm_and_cloud(self):
        """Take real Slurm to the recorded states. It runs no hooks, so only the test acts."""
        world, jobs = self.world, self.slurm["jobs"]
        world.start(
            resume_program="/bin/true", suspend_program="/bin/true", **self.slurm["settings"]
        )
        self._mark_nodes("drain", "DRAIN", only="powered_down")
        for name, job in jobs.items():
            nodes = job["ReqNodes"] or PLACED_ON.get(name)
            options = ["-J", name, "-p", job["Partition"], "-N", job["NumNodes"]]
            options += ["-w", nodes] if nodes else []
            options += ["-A", job["Account"]] if job["Account"] != "(null)" else []
            assert world.submit(*options) == self.jobs[name]
        for name in jobs.keys() - {"pause"}:
            world.until_job(self.jobs[name], "CONFIGURING")
        self.restore_cloud()
        world.cluster.run("scancel", str(self.jobs["ended"]))
        for reservation in self.slurm["reservations"]:
            self._reserve(reservation)
        self._mark_nodes("down", "DOWN")
        self._mark_nodes("powering_down", "POWER_DOWN_FORCE")
        for name, job in jobs.items():
            self._restore_job(self.jobs[name], job)
        for node in self.slurm["nodes"]:
            if "powering_down" in node["state"]:
                world.until_node(node["name"], "POWERING_DOWN")
        world.until_node("c-cpu-1", "IDLE", without=["POWERING_UP", "COMPLETING"])
        self._mark_nodes("drain", "DRAIN")

    def _mark_nodes(self, flag, state, only="cloud"):
        for node in self.slurm["nodes"]:
            if {flag, only} <= set(node["state"].split("+")):
                reason = [] if node["reason"] == "none" else [f"reason={node['reason']}"]
                self.world.scontrol("update", f"nodename={node['name']}", f"state={state}", *reason)

    def _reserve(self, reservation):
        start = int(reservation["StartTime"])
        terms = reservation | {
            "StartTime": "now" if start < time.time() else local_time(start),
            "EndTime": local_time(int(reservation["EndTime"])),
            "Flags": reservation["Flags"].replace(",SPEC_NODES", ""),
            "Users": user_name(),
        }
        self.world.scontrol("create", "reservation", *map("=".join, terms.items()))

    def _restore_job(self, job_id, job):
        world, changes = self.world, []
        if job["State"] in ("RUNNING", "PENDING"):
            world.until_job(job_id, job["State"])
        if job["RestartCnt"] != "0":
            deferred = job["Reason"] == "BeginTime"
            changes.append(f"StartTime={local_time(int(job['StartTime'])) if deferred else 'now'}")
        if job["admin_comment"] != "(null)":
            changes.append(f"AdminComment={job['admin_comment']}")
        if changes:
            world.scontrol("update", f"jobid={job_id}", *changes)


def local_time(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))
