"""Fifty resume processes at once on real Slurm, against a safe budget that has room for seven."""

from tests.benchmarks.rig import new_world, verdict

JOBS, FITTING = 50, 7


def main():
    with new_world() as world:
        budget = {"amount": 600 * (FITTING + 0.9), "period": "month", "safe": True}
        top = {"prices": {"c2-standard-8": 3600}, "budgets": {"all": budget}}
        world.setup(node_count_dynamic_max=JOBS, top=top)
        world.start(resume_program="/bin/true", ResumeTimeout=900)
        jobs = [world.submit("-t10") for _ in range(JOBS)]
        for job in jobs:
            world.until_job(job, "CONFIGURING")
        for resume in [world.spawn("resume.py", f"c-n-{number}") for number in range(JOBS)]:
            resume.communicate()
        told = sum("budget all has" in world.field(job, "admin_comment") for job in jobs)
        made = len(world.cloud.created)
        holds = (made, told) == (FITTING, JOBS - FITTING)
        print(f"{made} VMs were made, and {told} jobs were told of the budget  {verdict(holds)}")
