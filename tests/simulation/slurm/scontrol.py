"""scontrol. To model another verb, state or key, add it to its table."""

import socket
from functools import partial

from slurm_gcp.slurm import hostlist
from tests.simulation.slurm import listings
from tests.simulation.slurm.arguments import job_names, jobs_named, moment, options
from tests.simulation.slurm.records import ACTIVE, NotModelled, Refused, Reservation

_BAD_STATE = "slurm_update error: Invalid node state specified"
_NO_RESERVATION = "Requested reservation is invalid"


def scontrol(slurm, arguments):
    given, words = options(arguments, a="all", o="oneliner", d="details", V="version")
    if "version" in given:
        return f"slurm {listings.version(slurm)}\n"
    return _modelled(VERBS, words[0])(slurm, *words[1:]) or ""


def _modelled(table, name):
    if name.lower() not in table:
        raise NotModelled(f"scontrol ... {name}")
    return table[name.lower()]


def _terms(words):
    return {key.lower(): value for key, _, value in (word.partition("=") for word in words)}


def update(slurm, *words):
    terms = _terms(words)
    kind = next(iter(terms))
    _modelled(UPDATES, kind)(slurm, terms.pop(kind), terms)


# Nodes


def _forget_reason(slurm, node):
    if not (23, 11) <= slurm.version < (26, 5):
        node.reason = ""


def _expect_registration(slurm, node):
    """Slurm asks the node to register, and until it does calls it unresponsive."""
    is_off = node.flags & {"POWERED_DOWN", "POWERING_DOWN"}
    if node.booted is None and not (is_off and slurm.version >= (26, 5)):
        node.flags.add("NOT_RESPONDING")
        node.last_response = slurm.now


def _resume(slurm, node):
    was_closed = node.is_down or "DRAIN" in node.flags
    if "POWERING_DOWN" in node.flags:
        slurm.finish_power_down(node)
    elif not was_closed or "INVALID_REG" in node.flags:
        raise Refused(_BAD_STATE)
    if was_closed:
        _expect_registration(slurm, node)
    _open(slurm, node)


def _idle(slurm, node):
    if node.jobs or "INVALID_REG" in node.flags:
        raise Refused(_BAD_STATE)
    _open(slurm, node)


def _open(slurm, node):
    node.is_down = False
    node.flags -= {"DRAIN", "_UNAVAILABLE"}
    node.last_busy = 0 if "POWERED_DOWN" in node.flags else slurm.now
    _forget_reason(slurm, node)


def _undrain(slurm, node):
    if "INVALID_REG" in node.flags:
        raise Refused(_BAD_STATE)
    node.flags.discard("DRAIN")
    _expect_registration(slurm, node)
    if not node.is_down:
        node.flags.discard("_UNAVAILABLE")
        _forget_reason(slurm, node)


def _down(slurm, node):
    node.is_down = True
    slurm.end_jobs_on(node)


def _drain(slurm, node):
    if node.flags & {"POWERING_UP", "POWERED_DOWN"}:
        slurm.end_jobs_on(node)
    node.flags.add("DRAIN")


def _power_up(slurm, node):
    if node.flags & {"POWERED_DOWN", "POWERING_UP"}:
        node.flags.add("POWER_UP")


def _power_down(slurm, node):
    if "POWERING_DOWN" not in node.flags:
        node.flags.discard("POWERED_DOWN")
        node.flags.add("POWER_DOWN")


def _power_down_asap(slurm, node):
    if "POWERING_DOWN" not in node.flags:
        node.flags.add("DRAIN")
        slurm.set_reason(node, node.reason or "POWER_DOWN_ASAP")
    _power_down(slurm, node)


def _power_down_force(slurm, node):
    slurm.end_jobs_on(node)
    node.flags.discard("POWERING_UP")
    _power_down(slurm, node)


STATES = {
    "resume": _resume,
    "idle": _idle,
    "undrain": _undrain,
    "down": _down,
    "drain": _drain,
    "power_up": _power_up,
    "power_down": _power_down,
    "power_down_asap": _power_down_asap,
    "power_down_force": _power_down_force,
}
NODE_TEXTS = {
    "comment": "Comment",
    "extra": "Extra",
    "instanceid": "InstanceId",
    "instancetype": "InstanceType",
}


def update_nodes(slurm, hosts, terms):
    names = hostlist.expand(hosts)
    state, reason = terms.pop("state", None), terms.pop("reason", None)
    if state and state.lower() in ("down", "drain") and not reason:
        raise Refused("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    addresses = terms.pop("nodeaddr").split(",") if "nodeaddr" in terms else None
    if state:
        slurm.tell(f"{hosts} state={state}" + (f" reason={reason}" if reason else ""))
    refusal = None
    for index, name in enumerate(names):
        if not (node := slurm.nodes.get(name)):
            refusal = Refused("slurm_update error: Invalid node name specified")
            continue
        node.address = addresses[index] if addresses else node.address
        for key, text in terms.items():
            is_list = key.startswith("instance") and slurm.version >= (26, 5)
            node.texts[_modelled(NODE_TEXTS, key)] = text.split(",")[index] if is_list else text
        if reason is not None:
            slurm.set_reason(node, reason)
        try:
            if state:
                _modelled(STATES, state)(slurm, node)
        except Refused as error:
            refusal = error
    slurm.changed()
    if refusal:
        raise refusal


# Jobs


def _for_jobs(slurm, text, change):
    """Change each job that can be changed, and complain of the others."""
    complaints = []
    for name in job_names(text):
        jobs = jobs_named(slurm, name)
        if not jobs:
            complaints.append(f"Invalid job id specified for job {name}")
        shared = [job for job in slurm.jobs if not job.has_own_record and job not in jobs]
        for job in jobs:
            # To change only some of the tasks that share a record, Slurm splits them off.
            if any(other.array_id == job.array_id for other in shared):
                slurm.give_own_record(job)
            try:
                change(job)
            except Refused as error:
                complaints.append(f"{error} for job {job.handle}")
    slurm.changed()
    if complaints:
        raise Refused("\n".join(complaints))


def _require_unfinished(job):
    if job.state not in ("PENDING", *ACTIVE) and job.next_state != "PENDING":
        raise Refused("Job has already finished")


def _require_pending(job):
    if job.state != "PENDING" and job.next_state != "PENDING":
        raise Refused("Job is no longer pending execution")


def _set_start(slurm, job, text):
    _require_pending(job)
    job.begin = max(moment(slurm, text), slurm.now)


def _set_excluded(slurm, job, text):
    _require_pending(job)
    job.excluded = frozenset(hostlist.expand(text) if text else ())


def _set_priority(slurm, job, text):
    if job.reason == "BadConstraints":
        raise Refused("Job is in held state, pending scheduler release")
    job.priority, job.fixed_priority = int(text), True
    job.reason = "None" if job.priority else "JobHeldAdmin"


def _release(slurm, job):
    _require_unfinished(job)
    if not job.priority:
        slurm.rank_afresh(job)
        job.reason = "None"


def _hold(slurm, job, reason):
    _require_unfinished(job)
    job.priority, job.fixed_priority, job.reason = 0, True, reason


def _set_time_limit(slurm, job, text):
    job.time_limit = float("inf") if text == "UNLIMITED" else 60 * int(text)


JOB_KEYS = {
    "timelimit": _set_time_limit,
    "admincomment": lambda slurm, job, text: setattr(job, "admin_comment", text),
    "comment": lambda slurm, job, text: setattr(job, "comment", text),
    "starttime": _set_start,
    "excnodelist": _set_excluded,
    "priority": _set_priority,
    "requeue": lambda slurm, job, text: setattr(job, "may_requeue", text == "1"),
}


def update_jobs(slurm, names, terms):
    def change(job):
        _require_unfinished(job)
        if slurm.refuses_job_updates:
            raise Refused("Access/permission denied")
        for key, text in terms.items():
            _modelled(JOB_KEYS, key)(slurm, job, text)
        if job.reason == "BadConstraints":
            _release(slurm, job)

    slurm.tell(f"job {names}: {terms}")
    _for_jobs(slurm, names, change)


def notify(slurm, name, *words):
    def tell(job):
        if job.state not in ACTIVE:
            raise Refused("Job is pending execution" if job.state == "PENDING" else "Job has ended")
        job.notices.append(" ".join(words))

    _for_jobs(slurm, name, tell)


def requeue(slurm, *words, hold=False):
    *flags, names = words
    only_unfinished = any(_modelled({"incomplete": True}, flag) for flag in flags)
    change = partial(slurm.requeue, hold=hold, only_unfinished=only_unfinished)
    _for_jobs(slurm, names, change)


def _job_verb(change):
    return lambda slurm, names: _for_jobs(slurm, names, lambda job: change(slurm, job))


# Reservations


def create(slurm, kind, *words):
    terms = _terms(words)
    if kind != "reservation":
        raise NotModelled(f"scontrol create {kind}")
    name = terms.pop("reservationname")
    if name in slurm.reservations:
        raise Refused("Error creating the reservation: Duplicate reservation name")
    held = Reservation(name, frozenset(), 0, 0)
    _set_terms(slurm, held, terms)
    slurm.reservations[name] = held
    return f"Reservation created: {name}\n"


def update_reservation(slurm, name, terms):
    held = slurm.reservations.get(name)
    if not held or held.end <= slurm.now:
        raise Refused(f"Error updating the reservation: {_NO_RESERVATION}")
    _set_terms(slurm, held, terms)


def _set_terms(slurm, held, terms):
    readers = {
        "nodes": ("nodes", lambda text: frozenset(hostlist.expand(text))),
        "starttime": ("start", lambda text: moment(slurm, text)),
        "endtime": ("end", lambda text: moment(slurm, text)),
        "users": ("users", str),
        "flags": ("flags", str),
    }
    for key, text in terms.items():
        name, read = _modelled(readers, key)
        setattr(held, name, read(text))
    slurm.tell(f"reservation {held.name}: {hostlist.fold(held.nodes)} for {held.end - slurm.now} s")


def delete(slurm, term):
    name = _terms([term])["reservationname"]
    if not slurm.reservations.pop(name, None):
        raise Refused(f"delete_reservation ReservationName={name}: {_NO_RESERVATION}")
    slurm.tell(f"reservation {name} is deleted")
    slurm.changed()


def reconfigure(slurm):
    slurm.tell("reconfigure")
    slurm.read_conf()


UPDATES = {"nodename": update_nodes, "jobid": update_jobs, "reservationname": update_reservation}
VERBS = {
    "show": lambda slurm, what, *names: _modelled(listings.SHOW, what)(slurm, *names),
    "update": update,
    "create": create,
    "delete": delete,
    "notify": notify,
    "reconfigure": reconfigure,
    "ping": lambda slurm: f"Slurmctld(primary) at {socket.gethostname()} is UP\n",
    "requeue": requeue,
    "requeuehold": lambda slurm, *words: requeue(slurm, *words, hold=True),
    "hold": _job_verb(lambda slurm, job: _hold(slurm, job, "JobHeldAdmin")),
    "uhold": _job_verb(lambda slurm, job: _hold(slurm, job, "JobHeldUser")),
    "release": _job_verb(_release),
}
