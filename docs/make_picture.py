"""Play a scene in the sandbox, and draw what `status` and `why` really print. `make picture`."""

import os
import re
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from slurm_gcp.sandbox.cluster import PrivateCluster
from slurm_gcp.sandbox.environment import DEMO_CHOICES, Environment, demo_config
from slurm_gcp.sandbox.install import find_slurm

PICTURE = Path(__file__).with_name("status-and-why.svg")
COLUMNS = 88
# The library's own frame fetches a font from the web.
FRAME = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<title>The output of slurm-gcp status and slurm-gcp why</title>
<style>
.{unique_id}-matrix {{
  font-family: ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace;
  font-size: {char_height}px;
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def play(environment: Environment, cluster: PrivateCluster) -> int:
    """Leave two jobs running and one waiting for GPUs. Return the one that had to fall back."""

    def submit(name: str, *options: str) -> int:
        return cluster.sbatch("-J", name, *options, "--wrap", "sleep 600")

    def until(job: int, kind: str) -> None:
        def has_happened() -> bool:
            return any(event.kind == kind for event in environment.history.of_job(str(job)))

        cluster.wait_until(has_happened, f"job {job} has an event {kind}")

    until(submit("sweep", "-N3"), "registered")
    environment.cloud.exhaust(model="SPOT")
    environment.cloud.exhaust(machine_type=DEMO_CHOICES.machine_types["gpu"])
    ocean = submit("ocean", "-p", "mpi", "-N4")
    until(ocean, "registered")
    until(submit("train", "-p", "gpu", "--gres=gpu:2"), "released")
    cluster.wait_until(
        lambda: all("POWERED_DOWN" in cluster.node_state(f"demo-gpu-{n}") for n in range(4)),
        "the GPU nodes are back",
    )
    return ocean


def main() -> None:
    shown = []
    with Environment(demo_config(), DEMO_CHOICES) as environment:
        cluster = environment.start_slurm(find_slurm())
        job = play(environment, cluster)
        cluster.env.pop("NO_COLOR", None)
        cluster.env |= {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
        for argv in (["slurm-gcp", "status"], ["slurm-gcp", "why", str(job)]):
            printed = Text.from_ansi(cluster.run(*argv, check=False).rstrip())
            if not printed or re.search(r"(^|\s)/\w", printed.plain):
                sys.exit(f"{argv[1]} printed nothing, or a path of this machine:\n{printed.plain}")
            shown.append(Text.assemble((f"$ {' '.join(argv)}\n", "bold green"), printed))
    with Path(os.devnull).open("w") as nowhere:
        console = Console(record=True, width=COLUMNS, file=nowhere)
        console.print(Text("\n\n").join(shown))
    PICTURE.write_text(console.export_svg(title="", theme=MONOKAI, code_format=FRAME))
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
