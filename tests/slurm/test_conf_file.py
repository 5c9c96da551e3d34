import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm.conf_file import find_slurm_conf, read


@pytest.fixture
def conf(tmp_path):
    def write_and_read(text, others=None):
        for name, content in {"slurm.conf": text, **(others or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode())
        return read(tmp_path / "slurm.conf")

    return write_and_read


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("key=a", "a"),
        ("  KEY = a  # why", "a"),
        ('Key="a b" Other=c', "a b"),
        ("Other=c Key=x=1,y=2", "x=1,y=2"),
        ("Key=a\nKey=b", "b"),
        ("Key=a,\\\nb", "a,b"),
        ("Key=a,\\ # why\nb", "a,b"),
        ("Key=a\\", "a"),
        ("Key=a\\\\\nOther=b", "a\\"),
        ("Key=a\\#b", "a#b"),
        ("\ufeffKey=a,\\\r\nb\r\n", "a,b"),
        ("Key=", ""),
        ("#Key=a", None),
        ("NodeName=n1 Key=a", None),
    ],
)
def test_a_value_is_read_as_slurm_reads_it(conf, text, value):
    assert conf(text).get("Key") == value


@pytest.mark.parametrize(
    ("text", "controllers"),
    [
        ("SlurmctldHost=one.example.org(10.0.0.1)\nslurmctldhost=two", ["one", "two"]),
        ("BackupController=two\nControlMachine=one", ["one", "two"]),
        ("ControlMachine=old\nSlurmctldHost=new", ["new"]),
        ("SlurmctldHost=one,two(vip)", ["one"]),
        ("ClusterName=c", []),
    ],
)
def test_the_primary_controller_comes_first(conf, text, controllers):
    assert conf(text).controllers == controllers


def test_partition_defaults_add_up_and_apply_only_to_later_lines(conf):
    found = conf(
        "PartitionName=early Nodes=a\n"
        "PartitionName=DEFAULT ResumeTimeout=600 State=UP\n"
        "partitionname=default MaxTime=1:00:00\n"
        "PartitionName=Late Nodes=b \\\n  STATE=DOWN\n"
    )
    assert found.partitions == {
        "early": {"nodes": "a"},
        "Late": {"nodes": "b", "resumetimeout": "600", "state": "DOWN", "maxtime": "1:00:00"},
    }
    assert found.get("ResumeTimeout") is None


def test_each_setting_knows_its_file_and_line(conf, tmp_path):
    found = conf(
        f"ClusterName=Lab\nInclude %c.conf\nINCLUDE {tmp_path}/d/1.conf\n"
        "Include d/2.conf\nZ=\\\n1\n",
        {
            "lab.conf": "# generated\nNodeName=n[0-3] CPUs=2",
            "d/2.conf": "B=1\ninclude beside",
            "d/1.conf": "A=1",
            "d/beside": "C=1",
        },
    )
    assert [(each.key, each.file.name, each.line) for each in found.settings] == [
        ("ClusterName", "slurm.conf", 1),
        ("NodeName", "lab.conf", 2),
        ("A", "1.conf", 1),
        ("B", "2.conf", 1),
        ("C", "beside", 1),
        ("Z", "slurm.conf", 5),
    ]
    assert found.find("nodename")[0].attributes == {"cpus": "2"}
    assert found.skipped == ()


def test_an_include_within_an_include_is_sought_beside_slurm_conf_first(conf):
    found = conf("Include d/a", {"d/a": "Include b", "b": "Key=top", "d/b": "Key=nested"})
    assert found.get("Key") == "top"


@pytest.mark.parametrize("name", ["*.more", '"a.more"'])
def test_an_include_has_no_wildcards_or_quotes(conf, name):
    found = conf(f"Include {name}", {"a.more": "Key=1"})
    assert found.get("Key") is None
    assert "takes * and quotes as part of the name" in found.skipped[0]


def test_a_second_line_for_a_partition_is_ignored(conf):
    assert conf("PartitionName=p Nodes=a\nPartitionName=p Nodes=b").partitions["p"]["nodes"] == "a"


@pytest.mark.parametrize("part", ["\n", "a=b "])
def test_a_file_of_millions_of_parts_is_refused(conf, part):
    with pytest.raises(SlurmError, match="2,000,000 lines and settings"):
        conf(part * 2_000_001)


def test_a_missing_include_and_a_cycle_are_noted_and_passed_over(conf):
    found = conf("Include gone.conf\nInclude a\nB=2", {"a": "A=1\nInclude slurm.conf"})
    assert [each.key for each in found.settings] == ["A", "B"]
    missing, cycle = found.skipped
    assert "slurm.conf:1: there is no file" in missing
    assert "includes itself" in cycle


def test_includes_that_multiply_are_refused(conf):
    files = {str(level): f"Include {level + 1}\n" * 10 for level in range(10)}
    with pytest.raises(SlurmError, match="at most 10,000 files"):
        conf("Include 0", files)


@pytest.mark.parametrize("name", ["gone.conf", "."])
def test_an_unreadable_file_is_a_slurm_error(tmp_path, name):
    with pytest.raises(SlurmError, match=r"Cannot read .* Set SLURM_CONF"):
        read(tmp_path / name)


def test_the_environment_names_the_file_even_if_it_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "gone.conf"))
    assert find_slurm_conf() == tmp_path / "gone.conf"


WORDS = [
    *'= \n\r\\#"(,*\0é',
    "Include ",
    "slurm.conf",
    "%c",
    "PartitionName=",
    "SlurmctldHost=",
    "x" * 300,
]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join))
def test_nonsense_does_not_hide_the_lines_after_it(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("fuzz") / "slurm.conf"
    path.write_bytes(f"{text}\n\nSlurmctldHost=last\nPartitionName=p Nodes=n\n".encode())
    found = read(path)
    assert found.controllers[-1] == "last"
    assert found.partitions["p"]["nodes"] == "n"
