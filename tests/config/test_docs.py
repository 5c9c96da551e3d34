"""The reference page says what the loader does."""

import re
from pathlib import Path

import msgspec
import pytest

from slurm_gcp.config import check_names, convert, google_keys, links, scalars, schema, yaml_file
from slurm_gcp.slurm import commands, conf_file, hostlist, resume_file

PAGE = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
SECTIONS = {
    "Top level": schema.Config,
    "`nodeset.NAME`": schema.Nodeset,
    "`warm`": schema.Warm,
    "`fallback`": schema.Fallback,
    "`dws_flex`": schema.FlexStart,
    "`nodeset_dyn.NAME`": schema.DynamicNodeset,
    "`nodeset_tpu.NAME`": schema.TpuNodeset,
    "`partitions.NAME`": schema.Partition,
    "`cloud_parameters`": schema.CloudParameters,
    "Mounts": schema.Mount,
    "`limits`": schema.Limits,
    "`budgets.NAME`": schema.Budget,
    "`reclaim`": schema.Reclaim,
}
PLACES = {
    "Top level": schema.Config,
    "Nodeset": schema.Nodeset,
    "Partition": schema.Partition,
    "Mount": schema.Mount,
}


def rows(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def keys(cell):
    return re.findall(r"`(\w+)`", cell)


@pytest.mark.parametrize("heading", SECTIONS)
def test_every_key_is_listed_with_its_default(heading):
    listed = {key: row[1] for row in rows(heading) for key in keys(row[0])}
    if heading == "Top level":
        del listed["zone_target_shape"]
    fields = msgspec.structs.fields(SECTIONS[heading])
    assert set(listed) == {field.name for field in fields}
    for field in fields:
        if isinstance(field.default, int | str):
            assert listed[field.name].lower() == f"`{field.default}`".lower(), field.name
        elif field.required:
            assert listed[field.name] in ("required", "implied", "the map's key"), field.name


@pytest.mark.parametrize(
    ("heading", "table"),
    [
        ("Google's keys that play no part", google_keys.UNUSED),
        ("Google's keys that earn a warning", google_keys.LACKING),
    ],
)
def test_googles_other_keys_are_listed(heading, table):
    listed = {(PLACES[row[0]], key) for row in rows(heading) for key in keys(row[1])}
    assert listed == {(section, key) for section in table for key in table[section]}


def test_the_stated_limits_are_the_real_ones():
    stated = [
        [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", row[1])]
        for row in rows("Input limits")
        if "cooldown" not in row[0]  # That limit is the kernel's.
    ]
    assert stated == [
        [yaml_file.MAX_BYTES >> 20, yaml_file.MAX_VALUES, 100],
        [yaml_file.MAX_DEPTH],
        [scalars.MAX_NUMBER],
        [links.MAX_LENGTH],
        [check_names.MAX_NODES, check_names.MAX_VM_NAME],
        [hostlist.MAX_NAMES, hostlist.MAX_NAME_LENGTH, hostlist.MAX_RANGE],
        [resume_file.MAX_BYTES >> 20, resume_file.MAX_JOBS, hostlist.MAX_NAMES],
        [
            conf_file.MAX_BYTES >> 20,
            conf_file.MAX_PARTS,
            conf_file.MAX_FILES,
            conf_file.MAX_INCLUDE_DEPTH,
            hostlist.MAX_NAMES,
        ],
        [commands.TIMEOUT],
    ]
    assert f"With neither count set it is {convert.DEFAULT_NODE_COUNT}," in PAGE


def test_the_examples_load_without_a_warning(file):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    config = file.read("".join(re.findall(r"```yaml\n(.*?)```", readme + PAGE, re.DOTALL)))
    assert config.limits.partitions["batch"].accounts["physics"].max_nodes == 20
    assert file.warnings == []
