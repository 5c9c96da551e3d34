"""Files and values as people really save and type them."""

from pathlib import Path

import pytest

SHORT = (Path(__file__).parents[1] / "cases/config/short.yaml").read_text()
UNSET = ["", "null", "~", '""', "' '", "[]", "{}"]


@pytest.mark.parametrize(
    "saved",
    [
        SHORT.encode("utf-8-sig"),
        SHORT.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff{SHORT}".encode("utf-16-be"),
        SHORT.replace("\n", "\r\n"),
        SHORT.replace(": ", ":\t").replace("\n", " \t\n"),
        f"---\n{SHORT}---\n",
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "tabs-between", "document-marks"],
)
def test_how_the_file_was_saved_makes_no_difference(file, saved):
    assert file.read(saved) == file.read(SHORT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SHORT.replace("  ", "\t"), ":4: YAML allows no tab"),
        (SHORT.replace("project: ", "project:\xa0"), ":1: this line has a no-break space"),
        (SHORT.replace("  batch", "\xa0\xa0batch"), ":12: this line has a no-break space"),
        (f"```yaml\n{SHORT}```\n", ":1: this is a Markdown fence"),
        (f"{SHORT}output_dir: \u201c/etc\u201d", "curly quotes"),
        (f"{SHORT}# café".encode("latin-1"), ":13: this is not UTF-8"),
        (f"{SHORT}project: other", "project: is set twice, on lines 1 and 13"),
        (f"{SHORT}---\n{SHORT}", ":13: a second document"),
        (f"{SHORT}output_dir: !vault x", 'the tag "!vault"'),
        (f"{SHORT}output_dir: {{{{ folder }}}}", "{{ }} template"),
        (f"{SHORT}a: &a [*a]", '"*a" follows no such anchor'),
        (f"{SHORT}a: [1", "not valid YAML"),
        ("# nothing\n", "the file is empty"),
        ("- a", "a list is not a map"),
    ],
    ids=range(14),
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(file, content, cause):
    assert cause in file.refusal(content)


def chain(link, count):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(count)
    )


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (chain("[@, @, @, @, @, @, @, @, @]", 30), "more than 250,000 values"),
        (chain("{<<: [@, @, @, @]}", 30), "more than 250,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "more than 250,000 values"),
        (chain("[@]", 200), "deeper than 100"),
        ("a: " + "[" * 100_000, "deeper than 100"),
        ("#" * (8 * 2**20 + 1), "larger than 8 MiB"),
    ],
    ids=["aliases", "merges", "long-text", "nested-aliases", "nesting", "size"],
)
def test_a_bomb_is_refused(file, content, limit):
    assert limit in file.refusal(content)


def test_a_merge_key_gives_defaults_that_the_entry_may_override(file):
    config = file.read(
        SHORT.replace("  cpu:", "  cpu: &cpu").replace(
            "partitions:", "  same: *cpu\n  big: {node_count_dynamic_max: 9, <<: *cpu}\npartitions:"
        )
    )
    sizes = {each.nodeset_name: each.size for each in config.nodeset.values()}
    assert sizes == {"cpu": 200, "same": 200, "big": 9}


@pytest.mark.parametrize("unset", UNSET)
def test_every_spelling_of_not_set_gives_the_default(file, unset):
    top = ["slurm_log_dir", "limits", "orphan_grace", "partitions", "munge_mount", "prices"]
    own = ["fallback", "reservation_name", "enable_placement", "dws_flex", "instance_properties"]
    assert file.top(n=dict.fromkeys(own, unset), **dict.fromkeys(top, unset)) == file.top()


@pytest.mark.parametrize("written", [*UNSET, "none", "None"])
def test_an_empty_reservation_in_a_fallback_entry_leaves_the_reservation(file, written):
    nodeset = file.nodeset(
        reservation_name="r",
        zone_policy_allow="us-central1-a",
        fallback=f"\n    - instance_template: other\n    - reservation_name: {written}",
    )
    assert [entry.reservation_name for entry in nodeset.fallback] == [None, ""]


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("node_count_static", "010", 10),
        ("node_count_static", '" 12 "', 12),
        ("node_count_static", "1_000", 1000),
        ("node_count_static", "4.0", 4),
        ("capacity_cooldown", "1:00:00", 3600),
        ("capacity_cooldown", '"5:00"', 300),
        ("boot_allowance", "2m", 120),
        ("boot_allowance", "0", 0),
        ("enable_placement", "Yes", True),
        ("enable_placement", '"false"', False),
        ("zone_target_shape", "balanced", "BALANCED"),
        ("launch_strategy", "Best-Effort", "best_effort"),
        ("maintenance_interval", "periodic", "PERIODIC"),
        ("zone_policy_allow", "us-central1-b, US-central1-a", ("us-central1-b", "us-central1-a")),
        ("zone_policy_allow", "[us-central1-a, null, us-central1-a]", ("us-central1-a",)),
        ("instance_template", "t", "projects/p/global/instanceTemplates/t"),
        (
            "instance_template",
            "https://compute.googleapis.com/compute/beta/projects/example.org:q/regions/us-central1/instanceTemplates/t",
            "projects/example.org:q/regions/us-central1/instanceTemplates/t",
        ),
        ("subnetwork", "regions/r1/subnetworks/s", "projects/p/regions/r1/subnetworks/s"),
    ],
)
def test_a_value_is_taken_as_it_was_meant(file, key, written, meant):
    assert getattr(file.nodeset(**{key: written}), key) == meant
    assert file.warnings == []


def test_slurm_settings_reach_slurm_as_typed(file):
    conf = (
        "{Default: YES, Hidden: false, MaxTime: 1:00:00, PreemptMode: off, "
        "AllowQos: [a, no], QOS: null}"
    )
    config = file.top(partitions=f"{{p: {{partition_conf: {conf}}}}}")
    assert config.partitions["p"].partition_conf == {
        "Default": "YES",
        "Hidden": "NO",
        "MaxTime": "1:00:00",
        "PreemptMode": "off",
        "AllowQos": "a,no",
    }


@pytest.mark.parametrize("name", ["no", "on", "010", "1e3"])
def test_a_name_stays_a_name(file, name):
    config = file.top(name=name, partitions=f"{{{name}: {{partition_nodeset: {name}}}}}")
    assert config.partitions[name].partition_nodeset == (config.nodeset[name].nodeset_name,)


def test_the_name_inside_an_entry_wins_over_its_key(file):
    assert list(file.top(n={"nodeset_name": "inner"}).nodeset) == ["inner"]


def test_raw_sections_keep_yamls_types_and_order(file):
    raw = "{z: 1, a: '1', on: no, none: null, empty: [], f: 1.5, day: 2030-01-01, s: !!str 2}"
    kept = {
        "z": 1,
        "a": "1",
        "on": False,
        "none": None,
        "empty": [],
        "f": 1.5,
        "day": "2030-01-01",
        "s": "2",
    }
    nodeset = file.nodeset(instance_properties=raw, fallback=f"{{match: [{raw}], only_for: {raw}}}")
    (entry,) = nodeset.fallback
    for found in (nodeset.instance_properties, entry.match[0], entry.only_for):
        assert list(found.items()) == list(kept.items())


def test_a_reservations_link_may_give_the_zone(file):
    nodeset = file.nodeset(reservation_name="projects/o/zones/us-central1-b/reservations/r")
    assert nodeset.reservation_name == "projects/o/reservations/r"
    assert nodeset.zone_policy_allow == ("us-central1-b",)
    nodeset = file.nodeset(future_reservation="zones/us-central1-c/futureReservations/f")
    assert nodeset.future_reservation == "projects/p/zones/us-central1-c/futureReservations/f"
    assert nodeset.zone_policy_allow == ("us-central1-c",)


def test_bare_names_are_completed_from_the_project_and_the_zone(file):
    block = "r/reservationBlocks/b/reservationSubBlocks/s"
    nodeset = file.nodeset(subnetwork="s", zone_policy_allow="us-east1-b", reservation_name=block)
    assert nodeset.subnetwork == "projects/p/regions/us-east1/subnetworks/s"
    assert nodeset.reservation_name == f"projects/p/reservations/{block}"


def test_the_top_level_shape_is_only_a_default(file):
    own = file.top(zone_target_shape="any", n={"zone_target_shape": "BALANCED"})
    assert own.nodeset["n"].zone_target_shape == "BALANCED"
    assert file.top(zone_target_shape="any").nodeset["n"].zone_target_shape == "ANY"
    assert file.warnings == []


def test_a_bare_price_is_the_standard_one(file):
    prices = file.top(prices="{a-1: '0.5', b-2: {spot: 1, Standard: 2}}").prices
    assert prices == {"a-1": {"STANDARD": 0.5}, "b-2": {"SPOT": 1, "STANDARD": 2}}


def test_limits_count_only_once_a_maximum_is_set(file):
    assert not file.top(limits="{accounts: {a: {max_nodes: null}}}").has_limits
    assert file.top(limits="{accounts: {a: {max_nodes: 0}}}").has_limits


@pytest.mark.parametrize("ending", ["", "/", "/compute/v1/"])
def test_the_endpoint_is_cut_back_to_the_api_root(file, ending):
    config = file.top(compute_endpoint=f"http://127.0.0.1:8080{ending}")
    assert config.compute_endpoint == "http://127.0.0.1:8080"
