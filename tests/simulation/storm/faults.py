"""What goes wrong in a storm. A fault returns False if it found nothing to hit.

Each tells the referee what it excuses, and for how long.
"""

import shutil

from tests.harness import A, B, C, F

ZONES = (A, B, C, F)
PARTITIONS = {"n": "main", "o": "whole"}
FAULTS = []
# The defaults of `capacity_cooldown` and ResumeTimeout.
COOLDOWN = RESUME_TIMEOUT = 300
# Slurm's own wait after a requeue.
REQUEUE_DELAY = 121


def fault(strike):
    FAULTS.append(strike)
    return strike


def announce(storm, what):
    storm.sim.tell("storm", what)


# The cloud


@fault
def stockout(storm):
    chance, seconds = storm.random, storm.random.uniform(20, 400)
    storm.dry_zones = set(chance.sample(ZONES, chance.randint(1, 4)))
    for zone in sorted(storm.dry_zones):
        storm.cloud.exhaust(zone, remaining=chance.randint(0, 2))
    announce(storm, f"stockout in {sorted(storm.dry_zones)} for {seconds:.0f} s")
    if len(storm.dry_zones) == len(ZONES):
        storm.referee.excuse_waits(seconds + COOLDOWN)
    storm.for_a_while(stockout, seconds, lambda: (storm.cloud.restock(), storm.dry_zones.clear()))


@fault
def low_quota(storm):
    def set_quota(vms):
        storm.quota = vms
        storm.cloud.set_quota("N2_CPUS", 8 * (vms or 1000))

    seconds = storm.random.uniform(60, 600)
    set_quota(storm.random.randint(1, 6))
    announce(storm, f"quota for {storm.quota} VMs of nodeset o, for {seconds:.0f} s")
    storm.referee.excuse_waits(seconds + COOLDOWN, partition="whole")
    storm.for_a_while(low_quota, seconds, lambda: set_quota(None))


@fault
def slow_operations(storm):
    pick = storm.random.uniform
    seconds = {"insert": pick(8, 30), "boot": pick(30, 115), "delete": pick(60, 240)}
    announce(storm, f"operations take {seconds}")
    storm.cloud.set_durations(**seconds)
    storm.for_a_while(
        slow_operations,
        pick(60, 400),
        lambda: storm.cloud.set_durations(insert=8, boot=60, delete=120),
    )


def _inject(storm, methods, *faults):
    method = storm.random.choice(methods)
    announce(storm, f"{method} will meet {faults}")
    storm.cloud.inject(method, *faults)


@fault
def throttling(storm):
    methods = ["*.bulkInsert", "instances.delete", "instances.*ist"]
    _inject(storm, methods, storm.random.choice(["rate_limit", "503"]))


@fault
def lost_answer(storm):
    methods = ["*.bulkInsert", "instances.delete", "resourcePolicies.insert"]
    _inject(storm, methods, "lost_answer")


@fault
def failed_delete(storm):
    _inject(storm, ["instances.delete"], "operation_error")


@fault
def unreachable_zone(storm):
    zone, seconds = storm.random.choice(ZONES), storm.random.uniform(10, 120)
    announce(storm, f"{zone} is silent for {seconds:.0f} s")
    storm.cloud.make_unreachable(zone)
    storm.referee.excuse_waits(seconds + REQUEUE_DELAY)
    storm.referee.excuse_node_failures(seconds)
    storm.for_a_while(unreachable_zone, seconds, lambda: storm.cloud.make_reachable(zone))


def _lose_vm(storm, is_at_risk, lose):
    running = (vm for vm in storm.cloud.instances() if vm["status"] == "RUNNING")
    names = [vm["name"] for vm in running if is_at_risk(vm)]
    if not names:
        return False
    name = storm.random.choice(names)
    announce(storm, f"{lose.__name__} {name}")
    storm.referee.excuse_runs_on(name)
    lose(name)
    return True


@fault
def preemption(storm):
    def is_spot(vm):
        return vm["scheduling"].get("provisioningModel") == "SPOT"

    return _lose_vm(storm, is_spot, storm.cloud.preempt)


@fault
def vanished_vm(storm):
    return _lose_vm(storm, lambda vm: True, storm.cloud.vanish)


# The nodes


@fault
def failed_prolog(storm):
    storm.cluster.failing_once.add("prolog")


@fault
def failed_epilog(storm):
    storm.cluster.failing_once.add("epilog")


@fault
def bad_image(storm):
    """It is mended either in place or by a new template."""
    sim, name = storm.sim, storm.random.choice(list(PARTITIONS))
    nodes, seconds = (
        ",".join(storm.cluster.partitions[PARTITIONS[name]]),
        storm.random.uniform(30, 900),
    )

    def mend():
        announce(storm, f"the image of {name} is mended")
        storm.cluster.repair_boot(nodes)
        if storm.random.random() < 0.5 and broken_configuration not in storm.lasting:
            storm.renew_template(name)

    announce(storm, f"the image of {name} is bad for {seconds:.0f} s")
    storm.cluster.break_boot(nodes)
    # A stopped nodeset's pauses double, so the last is about as long as all before it.
    storm.referee.close(PARTITIONS[name], sim.now + 2 * (seconds + RESUME_TIMEOUT))
    storm.referee.excuse_node_failures(seconds)
    storm.for_a_while(bad_image, seconds, mend)


# The controller


def _kill(storm, *commands):
    """Kill the next such process, a few of its steps in."""
    sim = storm.sim
    storm.submit()
    if not sim.clock.wait(lambda: sim.running(*commands), 35):
        return False
    process, last = sim.running(*commands)[0], len(sim.steps.taken) + storm.random.randint(0, 14)
    sim.clock.wait(lambda: len(sim.steps.taken) > last or process.status is not None, 30)
    if process.status is not None:
        return False
    announce(storm, f"{process.name} is killed")
    process.kill()
    storm.referee.excuse_waits(REQUEUE_DELAY)
    return True


@fault
def killed_hook(storm):
    return _kill(storm, "resume", "suspend")


@fault
def killed_sync(storm):
    return _kill(storm, "sync")


@fault
def controller_restart(storm):
    if not storm.cluster.is_up:
        return False
    seconds = storm.random.uniform(1, 60)
    storm.cluster.stop_controller()
    storm.referee.excuse_waits(seconds + REQUEUE_DELAY)
    storm.referee.excuse_node_failures(seconds)
    storm.for_a_while(controller_restart, seconds, storm.cluster.start_controller)
    return True


@fault
def takeover(storm):
    """The other controller takes charge, with the state folder that it last had, or none."""
    sim, seconds = storm.sim, storm.random.uniform(10, 120)
    if not storm.cluster.is_up:
        return False
    announce(storm, "the other controller takes over")
    storm.cluster.stop_controller()
    for process in sim.running():
        process.kill()
    folders = sim.state_dir, sim.folder / "other-state", sim.folder / "swap"
    if storm.random.random() < 0.3:
        shutil.rmtree(folders[1], ignore_errors=True)
    for source, target in ((0, 2), (1, 0), (2, 1)):
        folders[source].mkdir(exist_ok=True)
        folders[source].rename(folders[target])
    storm.referee.excuse_waits(seconds + REQUEUE_DELAY)
    storm.referee.excuse_node_failures(seconds)
    storm.referee.excuse_excess()
    storm.for_a_while(takeover, seconds, storm.cluster.start_controller)
    return True


@fault
def reconfigure(storm):
    if not storm.cluster.is_up:
        return False
    storm.sim.scontrol("reconfigure")
    return True


@fault
def lost_database(storm):
    announce(storm, "the database is lost")
    storm.sim.lose_database()
    storm.referee.excuse_excess()


# People


@fault
def broken_configuration(storm):
    sim, seconds = storm.sim, storm.random.uniform(20, 500)
    slip = storm.random.choice(["prices: {n2-standard-8: $3.0}\n", "\tlimits: [\n"])
    announce(storm, f"config.yaml ends in {slip!r} for {seconds:.0f} s")
    sim.config_path.write_text(sim.config_path.read_text() + slip)
    for partition in PARTITIONS.values():
        storm.referee.close(partition, sim.now + seconds)
    storm.referee.excuse_waits(seconds + COOLDOWN)
    storm.referee.excuse_node_failures(seconds)
    storm.for_a_while(broken_configuration, seconds, lambda: sim.configure(sim.config))


@fault
def pause(storm):
    sim, name = storm.sim, storm.random.choice(list(PARTITIONS))

    def reopen():
        while sim.cli("reopen", name).status:
            sim.advance(10)
        storm.referee.paused.remove(PARTITIONS[name])

    storm.referee.paused.add(PARTITIONS[name])
    sim.cli("pause", name)
    storm.for_a_while(pause, storm.random.uniform(5, 200), reopen)


@fault
def cancelled_job(storm):
    jobs = [job for job in storm.cluster.jobs if job.state in ("PENDING", "CONFIGURING")]
    if not jobs or not storm.cluster.is_up:
        return False
    storm.cluster.run("scancel", storm.random.choice(jobs).handle)
    return True
