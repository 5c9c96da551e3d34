"""Each guide, followed in a sandbox of the example site: its YAML merged in, its commands run."""

import re
import shlex
import subprocess
import textwrap
from pathlib import Path
from string import Template

import pytest
import yaml

from slurm_gcp.cli.main import parser_of
from slurm_gcp.config.load import load
from tests.sandbox.test_commands import Inside, personal_settings, started, until  # noqa: F401

ROOT = Path(__file__).parents[2]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
EXAMPLE = ROOT / "examples/university.yaml"
BLOCK = re.compile(r"( *<!-- not in the sandbox -->\n)? *```(sh|yaml)\n(.*?)```", re.DOTALL)
# These two exit 1 for a finding, such as a node that is just being replaced.
PRELUDE = """\
set -e
slurm-gcp() { command slurm-gcp "$@" || [[ $? = 1 && $1 =~ ^(status|doctor)$ ]]; }
"""


def blocks(page, *, in_sandbox=True):
    found = BLOCK.findall(page.read_text())
    return [(kind, textwrap.dedent(text)) for mark, kind, text in found if in_sandbox != bool(mark)]


def merged(base, patch):
    if not (isinstance(base, dict) and isinstance(patch, dict)):
        return patch
    return base | {key: merged(base.get(key), value) for key, value in patch.items()}


@pytest.fixture
def site(slurm_install):
    """Start the sandbox with the command that the guides' first page gives."""
    ((_, command),) = blocks(ROOT / "docs/guides/README.md", in_sandbox=False)
    argv = shlex.split(command.replace("\\\n", "").replace("examples/", f"{ROOT}/examples/"))
    with started(*argv[1:]) as process:
        inside = Inside(process)
        inside("slurm-gcp", "prices", "--update")
        inside("slurm-gcp", "reopen")
        yield inside


def follow(site, page):
    config = site.folder / "bin/config.yaml"
    for kind, text in blocks(page):
        if kind == "yaml":
            draft = config.with_suffix(".draft")
            draft.write_text(yaml.dump(merged(*map(yaml.safe_load, (config.read_text(), text)))))
            assert load(draft)[1] == [], text
            draft.replace(config)
        else:
            script = f". {site.folder}/env\n{PRELUDE}{text}"
            done = subprocess.run(
                ["bash", "-c", script], input="y\n", capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, f"{page.name}:\n{text}\n{done.stdout}{done.stderr}"


def wait_for_the_static_node(site):
    state = ("sinfo", "-hn", "hpc-cpu-0", "-O", "StateComplete:")
    until(lambda: set(site(*state).split()) == {"idle+cloud"}, "hpc-cpu-0 is up")


def test_the_example_site_loads_with_no_warning():
    config, warnings = load(EXAMPLE)
    assert warnings == [] and list(config.nodeset) == ["cpu", "spot", "mpi", "gpu"]


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_commands_that_cannot_run_here_at_least_parse(page):
    text = "".join(text for _, text in blocks(page, in_sandbox=False)).replace("\\\n", "")
    text = Template(text).safe_substitute(PROJECT="demo", REGION="us-central1")
    for name, rest in re.findall(r"(?:^|[ /])slurm-gcp ([a-z]+)(.*)", text, re.MULTILINE):
        assert parser_of(name).parse_args(shlex.split(rest, comments=True)).command == name


@pytest.mark.slow
@pytest.mark.cluster
def test_each_group_runs_a_job_in_the_example_site_and_is_charged(site):
    jobs = [
        ("-A", "bio", "-p", "spot"),
        ("-A", "physics", "-p", "mpi", "-N2"),
        ("-A", "chem", "-p", "gpu", "--gpus=1"),
        ("-A", "bio", "-p", "cloud"),
    ]
    for options in jobs:
        site("sbatch", *options, "--wrap", "sleep 2")
    states = ("squeue", "-ht", "all", "-o", "%T")
    until(lambda: site(*states).split() == ["COMPLETED"] * len(jobs), "the jobs")
    until(
        lambda: all(f"\n{job[1]}," in site("slurm-gcp", "cost", "--csv") for job in jobs), "costs"
    )


@pytest.mark.slow
@pytest.mark.cluster
def test_every_guide_can_be_followed(site):
    config = site.folder / "bin/config.yaml"
    original = config.read_text()
    # These two leave the static node without its VM.
    last = ("change-a-nodeset", "uninstall")
    for page in sorted(GUIDES, key=lambda page: page.stem in last):
        if page.stem == "uninstall":
            until(lambda: not site("squeue", "-h"), "the jobs have ended")
        elif blocks(page):
            wait_for_the_static_node(site)
        follow(site, page)
        config.with_suffix(".draft").write_text(original)
        config.with_suffix(".draft").replace(config)
