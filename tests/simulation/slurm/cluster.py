"""The in-memory Slurm, with the methods of the private cluster."""

import socket
import subprocess

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.sandbox.slurm_conf import assignments
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.commands import Commands
from tests.simulation.slurm import listings, scontrol, submission
from tests.simulation.slurm.arguments import jobs_named
from tests.simulation.slurm.controller import Controller
from tests.simulation.slurm.records import NotModelled, Refused

PROGRAMS = {
    "scontrol": scontrol.scontrol,
    "squeue": listings.squeue,
    "sinfo": listings.sinfo,
    "sbatch": submission.sbatch,
    "srun": submission.srun,
    "scancel": submission.scancel,
}
# What `slurm-gcp conf` writes. All else is Slurm's default.
SETTINGS = {
    "ClusterName": "c",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core",
    "PrivateData": "cloud",
    "SlurmctldParameters": "cloud_reg_addrs",
    "ResumeRate": 0,
    "SuspendRate": 0,
    "ResumeTimeout": 300,
    "SuspendTimeout": 300,
    "SuspendTime": 300,
}
COMMAND_SECONDS = 0.01
# How long a command tries to reach a controller that is down.
CONNECT_SECONDS = 9


class Cluster(Controller):
    def __init__(self, conf_path, clock, tell, version):
        super().__init__(conf_path, clock, tell, version)
        self.clock = clock
        self._broken = set()
        clock.spawn(self._serve)

    def _serve(self):
        while True:
            self.clock.sleep(1)
            if self.is_up:
                self.step()

    def write_conf(self, nodes, partitions, settings):
        host = {"SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)"}
        lines = [
            *assignments(host, SETTINGS, settings),
            *(group.line() for group in nodes),
            *(partition.line(is_default=partition is partitions[0]) for partition in partitions),
        ]
        self.conf_path.write_text("\n".join(lines) + "\n")

    def start_controller(self):
        self.tell("slurmctld starts")
        self.start()

    def stop_controller(self):
        self.tell("slurmctld stops")
        self.is_up = False

    def boot(self, name):
        if name in self.nodes and name not in self._broken and self.nodes[name].booted is None:
            self.nodes[name].booted = self.now

    def halt(self, name):
        if name in self.nodes:
            self.nodes[name].booted = None

    def break_boot(self, nodes):
        self._broken.update(hostlist.expand(nodes))

    def repair_boot(self, nodes):
        self._broken.difference_update(hostlist.expand(nodes))

    def execute(self, program, arguments):
        """Return the exit status, the output and the complaints."""
        if program not in PROGRAMS:
            raise NotModelled(program)
        if not self.is_up and "--version" not in arguments:
            return 1, "", "error: Unable to contact slurm controller (connect failure)\n"
        try:
            return 0, PROGRAMS[program](self, list(arguments)), ""
        except Refused as refusal:
            complaint, output = (*refusal.args, "")[:2]
            return 1, output, complaint and f"{complaint}\n"

    def run(self, *argv, check=True):
        """Run a command for the test. It takes no time, and springs no trap."""
        status, output, complaint = self.execute(argv[0], [str(word) for word in argv[1:]])
        if check and status:
            raise SlurmError(f"{' '.join(argv)} exited with {status}: {complaint or output}")
        return output

    def sbatch(self, *arguments):
        return int(self.run("sbatch", *arguments))

    def srun(self, *arguments):
        return int(self.run("srun", *arguments))

    def job(self, name):
        (job,) = jobs_named(self, str(name))
        return job

    def job_state(self, name):
        """Unlike squeue, this remembers a job for ever."""
        if jobs := jobs_named(self, str(name), any_component=True):
            return "\n".join(job.state for job in jobs)
        return self.runs_of(name)[-1].state

    def runs_of(self, name):
        """Return the accounting records of a job, or of a whole array."""
        return [
            run
            for run in self.runs
            if str(name) in (run.job.handle, str(run.job.id), str(run.job.array_id))
        ]

    def node_state(self, name):
        return set(listings.node_state(self, self.nodes[name]).split("+"))

    def describe(self):
        nodes = listings.sinfo(self, ["-O", "NodeList: ,StateComplete: ,Reason:"])
        jobs = listings.squeue(self, ["-o", "%i %T %r on %N not %x"])
        comments = listings.squeue(self, ["-O", "JobArrayID: ,admin_comment:"])
        return nodes + jobs + comments + listings.show_reservation(self)


class SimulatedCommands(Commands):
    def __init__(self, cluster, steps):
        super().__init__(None)
        self._cluster, self._steps = cluster, steps

    def reaches(self, address, port):
        nodes = self._cluster.nodes.values()
        return any(node.address == address and node.booted is not None for node in nodes)

    def execute(self, program, arguments, conf):
        cluster, step = self._cluster, " ".join([program, *arguments])
        self._steps.reach("before", step)
        cluster.clock.wait(lambda: cluster.is_up, min(CONNECT_SECONDS, self.timeout))
        status, output, complaint = cluster.execute(program, arguments)
        cluster.clock.sleep(COMMAND_SECONDS)
        self._steps.reach("after", step)
        return subprocess.CompletedProcess(step, status, output.encode(), complaint.encode())
