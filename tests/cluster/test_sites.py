"""Sites' own Slurm files, each taken to a first cloud job by doing only what is printed."""

import re
import shutil
import socket
from pathlib import Path

import pytest

from tests.generated_files import keep_files_beside_slurm_conf

pytestmark = pytest.mark.cluster

SITES = Path(__file__).parents[1] / "cases/sites"
NEEDS = {"blocks": (24, 11), "newest": (26, 5)}
QUICK = ("gpu-tree", "one-machine")
# What ties a slurm.conf to its hosts. The private cluster's lines take their place.
OF_THE_MACHINE = re.compile(
    r"^(Slurm(ctl)?d(Port|PidFile|LogFile|SpoolDir)|Slurmd?User|Auth\w+|CredType|PluginDir|MailProg"
    r"|StateSaveLocation|CommunicationParameters|ProctrackType|TaskPlugin|MpiDefault"
    r"|SlurmdParameters|PrologSlurmctld|AccountingStorage\w+)=.*\n",
    re.MULTILINE,
)


class Administrator:
    """Knows the site's own nodes, and of slurm-gcp only what it prints."""

    def __init__(self, world, site):
        self.world = world
        world.setup(node_count_dynamic_max=3)
        self.cluster = world.start()
        self.cluster.stop_controller()
        self.folder, private = self.cluster.folder, self.cluster.conf.read_text()
        shutil.copytree(SITES / site, self.folder, dirs_exist_ok=True)
        for path in (SITES / site).rglob("*.conf"):
            copy = self.folder / path.relative_to(SITES / site)
            copy.write_text(self._on_this_machine(path.read_text()))
        with self.cluster.conf.open("a") as file:
            file.writelines(line[0] for line in OF_THE_MACHINE.finditer(private))
        for state in Path(re.search(r"StateSaveLocation=(.*)", private)[1]).iterdir():
            shutil.rmtree(state) if state.is_dir() else state.unlink()
        ports = re.search(r"NodeName=c-n.* Port=(\S+)", private)[1]
        self.nodesets = {
            "n": world.nodeset(node_count_dynamic_max=3, node_conf={"Port": ports}),
            "g": world.nodeset("g", "a2-highgpu-1g", node_count_dynamic_max=2),
        }
        self.top = {
            "partitions": {"main": {"partition_nodeset": ["n"]}, "a2": {"partition_nodeset": ["g"]}}
        }
        self.configure()

    def _on_this_machine(self, text):
        text = OF_THE_MACHINE.sub("", text).replace("FOLDER", str(self.folder))
        text = re.sub(r"^NodeName=(?!DEFAULT)\S+", r"\g<0> NodeAddr=127.0.0.1", text, flags=re.M)
        return text.replace("HOST", socket.gethostname().partition(".")[0])

    def configure(self):
        self.world.setup(self.nodesets, top=self.top)
        keep_files_beside_slurm_conf(self.world)

    def edit(self, file, number, change):
        lines = Path(file).read_text().split("\n")
        lines[int(number) - 1] = change(lines[int(number) - 1])
        Path(file).write_text("\n".join(lines))

    def append(self, file, line):
        Path(file).write_text(f"{Path(file).read_text()}{line}\n")

    def follow(self, text):
        """Do the first thing that the text asks for. Return whether there was one."""
        at = r"(/\S+?):(\d+): "
        if said := re.search(rf"{at}add (\S+) to \w+\.", text):
            self.edit(*said.groups()[:2], lambda line: f"{line},{said[3]}")
        elif said := re.search(rf"{at}remove (\w+)\.", text):
            self.edit(*said.groups()[:2], lambda line: re.sub(rf"{said[3]},?", "", line))
        elif said := re.search(rf"{at}[^:]* Set (MaxNodeCount=\d+)", text):
            self.edit(*said.groups()[:2], lambda _: said[3])
        elif said := re.search(rf"{at}[^:]* Remove that line\.[^:]* set `(\w+): (\S+)`", text):
            self.edit(*said.groups()[:2], lambda _: "")
            self.top[said[3]] = said[4]
            self.configure()
        elif said := re.search(rf"{at}a SuspendTime covers (\S+), .* at the end of this", text):
            self.edit(*said.groups()[:2], lambda line: f"{line},{said[3]}")
        elif said := re.search(rf"{at}.*rite that line as: (Include \S+)", text):
            if link := re.search(r"Run `ln -s (\S+) (\S+)`", text):
                Path(link[2], Path(link[1]).name).symlink_to(link[1])
            self.edit(*said.groups()[:2], lambda _: said[3])
        elif said := re.search(rf"{at}this line has no NodeName", text):
            own = re.search(r"NodeName=(\S+)", self.cluster.conf.read_text())[1]
            self.edit(*said.groups()[:2], lambda line: f"NodeName={own} {line}")
        elif (said := re.search(r"(/\S+): .*Add this line at its end.*again: (.*)", text)) or (
            said := re.search(r"Add this line at the end of (\S+): (Include \S+)", text)
        ):
            self.append(said[1], said[2])
        elif said := re.search(rf"add this line above {at}(Include \S+)", text):
            self.edit(*said.groups()[:2], lambda line: f"{said[3]}\n{line}")
        else:
            return False
        return True

    def run_conf_until_it_asks_for_nothing(self):
        for _ in range(12):
            result = self.world.cli("conf", "--json")
            if result.status:
                assert self.follow(" ".join(result.err.split())), result.err
            elif not any(map(self.follow, result.json["advice"])):
                return result.json
        raise AssertionError(f"conf still asks for more: {result}")


@pytest.mark.parametrize(
    "site",
    [
        pytest.param(path.name, marks=() if path.name in QUICK else pytest.mark.slow)
        for path in sorted(SITES.iterdir())
    ],
)
def test_a_site_gets_to_a_first_cloud_job(world, slurm_install, site):
    if slurm_install.version < NEEDS.get(site, ()):
        pytest.skip("this Slurm cannot read the site's own files")
    administrator = Administrator(world, site)

    last = administrator.run_conf_until_it_asks_for_nothing()

    assert last["trial"]["status"] == "passed", last["trial"]
    assert world.cli("conf", "--check").status == 0
    world.cluster.start_controller()
    findings = world.cli("doctor", "--json").json["findings"]
    assert [finding for finding in findings if finding["status"] == "failed"] == []
    assert [finding["status"] for finding in findings if finding["check"] == "jobs"] == ["ok"]
    job = world.submit("-p", "main", "-N2", "-c8", script="srun true")
    world.until_job(job, "COMPLETED")
    assert len(world.cloud.names()) == 2
    assert world.sync("--json").json["skipped"] is None
