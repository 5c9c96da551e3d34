import pytest

RESERVED = {"reservation_name": "r", "zone_policy_allow": "us-central1-a"}
FUTURE = {"future_reservation": "zones/us-central1-a/futureReservations/f"}
FLEX = {"dws_flex": "{enabled: true}"}
BATCH = "{batch: {partition_nodeset: n}}"


def test_an_error_gives_file_line_key_value_and_remedy(file):
    assert file.refusal(n={"zone_policy_allow": "\n    - us-central1-a\n    - us-east1-b"}) == (
        f'{file.path}:10: nodeset.n.zone_policy_allow[1]: "us-east1-b" is outside us-central1, '
        "the subnetwork's region. Pick a zone there, or add a nodeset."
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"node_count_static": "-1"}, 'node_count_static: "-1" is too small'),
        ({"node_count_static": "1.000"}, "is not a whole number"),
        ({"node_count_static": "yes"}, "is not a whole number"),
        ({"node_count_static": "9" * 5000}, "is not a whole number"),
        ({"node_count_static": "[1]"}, "a list is given where one value belongs"),
        ({"node_count_static": "2000000"}, "2,000,004 nodes in all"),
        ({"placement_max_distance": "4"}, "Write 3 or less"),
        ({"capacity_cooldown": "soon"}, "is not a duration"),
        ({"enable_placement": "maybe"}, "neither true nor false"),
        ({"launch_strategy": "fast"}, "one of: all_or_nothing, best_effort"),
        ({"dws_flex": "true"}, 'dws_flex: "true" is not a map'),
        ({"dws_flex": "{enabled: on, max_run_duration: 5m}"}, "300 is out of range"),
        ({"subnetwork": ""}, "subnetwork: is required but not set"),
        ({"subnetwork": "", "subnet": "s"}, "Note that nodeset.n.subnet is not a key here"),
        ({"fallback": "{machinetype: a}"}, 'Did you mean "machine_type"?'),
        ({"subnetwork": "default"}, "Write projects/PROJECT/regions/REGION/subnetworks/NAME"),
        ({"instance_template": "regions/us-east1/instanceTemplates/t"}, "is outside us-central1"),
        ({"zone_policy_deny": "us-central1"}, "is a region"),
        (
            {"zone_policy_allow": "us-central1-a", "zone_policy_deny": "us-central1-a"},
            "denies every",
        ),
        ({"reservation_name": "r"}, "needs exactly one zone"),
        (RESERVED | {"zone_policy_allow": "us-central1-a,us-central1-b"}, "needs exactly one zone"),
        (RESERVED | {"instance_properties": "{scheduling: {preemptible: true}}"}, "hold Spot"),
        (RESERVED | FLEX, "cannot go with dws_flex"),
        (RESERVED | FUTURE, "cannot go with future_reservation"),
        (FUTURE | FLEX, "cannot go with dws_flex"),
        (FUTURE | {"zone_policy_allow": "us-central1-b"}, "not among the zones listed"),
        ({"accelerator_topology": "1x72"}, "needs placement"),
        ({"accelerator_topology": "72", "enable_placement": "true"}, "is not a topology"),
        ({"fallback": "{machine_type: a, match: {family: b}}"}, "cannot go with match"),
        ({"fallback": "[{machine_type: a}, null]"}, "fallback[1]: changes nothing"),
        ({"fallback": "{only_for: {user: a}}"}, "changes nothing"),
        ({"fallback": "{instance_template: t, reservation_name: none}"}, "changes nothing"),
        ({"fallback": "{zones: us-east1-b}"}, 'fallback[0].zones[0]: "us-east1-b" is outside'),
        ({"fallback": "{reservation_name: r}"}, "needs exactly one zone. Set zones"),
        (RESERVED | {"fallback": "{zones: [us-central1-b, us-central1-c]}"}, "exactly one zone"),
        (RESERVED | {"fallback": "{provisioning_model: spot}"}, "Add `reservation_name: none`"),
        (FUTURE | {"fallback": "{provisioning_model: spot}"}, "cannot use the reservation"),
        (FLEX | {"fallback": "{reservation_name: r, zones: us-central1-a}"}, "with dws_flex"),
        ({"node_conf": r'{Weight: "1\nSlurmUser=root"}'}, "has a line break"),
        ({"node_conf": r'{"A\nB": 1}'}, "not the name of a Slurm setting"),
        ({"node_conf": r"{Weight: '1\'}"}, "would break slurm.conf"),
        ({"node_conf": "{Weight: 1, weight: 2}"}, 'the same to Slurm as "Weight"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_nodeset_is_refused(file, keys, message):
    refusal = file.refusal(n=keys)
    assert ": nodeset.n" in refusal
    assert message in refusal


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"project": "My Project"}, "is not a project id"),
        ({"slurm_cluster_name": "1st"}, "starting with a letter"),
        ({"name": "big_mem"}, '"big_mem" cannot be used'),
        ({"name": "n" * 60}, "has 64 characters"),
        ({"nodeset_tpu": "{n: {}}"}, '"n" is also under nodeset'),
        ({"nodeset_dyn": "{c-n-3: {nodeset_feature: f}}"}, "is also a node of n"),
        ({"nodeset_dyn": "{d: {nodeset_feature: f Nodes=ALL}}"}, "Write one word"),
        ({"partitions": "{a: {}, b: {partition_name: a}}"}, "is also the name at"),
        ({"partitions": r'{"a\nb": {}}'}, "has a line break"),
        ({"partitions": "{a b: {}}"}, '"a b" cannot be used'),
        ({"partitions": "{a: {partition_nodeset: nn}}"}, 'not under nodeset. Did you mean "n"?'),
        ({"partitions": "{a: {partition_nodeset_dyn: n}}"}, "Move it to partition_nodeset."),
        ({"cloud_parameters": "{private_data: [a SlurmUser=root]}"}, "Write one word"),
        ({"cloud_parameters": r'{switch_type: "a\u2028b"}'}, "has a line break"),
        ({"slurm_control_host": "a;b"}, "a host name or an address"),
        ({"slurm_log_dir": "~/logs"}, "Write the full path"),
        ({"compute_endpoint": "127.0.0.1:8080"}, "is not an API root"),
        ({"compute_endpoint": "http://127.0.0.1:99999"}, "is not an API root"),
        ({"compute_endpoint": "http://me:secret@127.0.0.1"}, '"...@127.0.0.1" is not'),
        ({"prices": "{a: .nan}"}, "is not a number"),
        ({"prices": "{a: 1e999}"}, "is too large"),
        ({"prices": "{a: {spot: 1, SPOT: 2}}"}, "a second time"),
        ({"partitions": BATCH, "limits": "{partitions: {bach: {max_nodes: 1}}}"}, 'mean "batch"'),
        ({"limits": "{max_gpus: 0, accounts: {a: {max_gpus: 1}}}"}, "above limits.max_gpus"),
        (
            {
                "partitions": BATCH,
                "limits": "{max_nodes: 2, partitions: {batch: {accounts: {a: {max_nodes: 3}}}}}",
            },
            "accounts.a.max_nodes: 3 is above limits.max_nodes",
        ),
        (
            {
                "partitions": BATCH,
                "limits": "{partitions: {batch: {max_nodes: 2, accounts: {a: {max_nodes: 3}}}}}",
            },
            "above limits.partitions.batch.max_nodes",
        ),
        ({"currency": "dollars"}, "is not a code"),
        ({"price_discount": "100%"}, "every VM free"),
        ({"billing_endpoint": "http://127.0.0.1:1"}, "in the clear"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_elsewhere_is_refused(file, keys, message):
    assert message in file.refusal(**keys)


@pytest.mark.parametrize(
    ("prices", "fallback", "message"),
    [
        ("{}", "{machine_type: a}", "with no prices"),
        ("{a: 1}", "{machine_type: b}", "Set prices.b,"),
        ("{a: 1}", "{machine_type: a, provisioning_model: SPOT}", "Set prices.a.SPOT,"),
    ],
)
def test_a_cost_limit_warns_of_a_missing_price_until_prices_are_fetched(
    file, prices, fallback, message
):
    keys = {"limits": "{max_hourly_cost: 1}", "prices": prices, "slurm_state_dir": "."}
    file.top(n={"fallback": fallback}, **keys)
    (warning,) = file.warnings
    assert message in warning and "prices --update" in warning
    file.path.with_name("prices.json").touch()
    file.top(n={"fallback": fallback}, **keys)
    assert file.warnings == []


def test_what_only_looks_like_a_mistake_loads(file):
    assert file.top(name="n" * 59).nodeset
    assert file.top(slurm_cluster_name="my-lab", name="gpu-2").nodeset
    assert file.nodeset(**RESERVED, fallback="{provisioning_model: SPOT, reservation_name: none}")
    assert file.nodeset(zone_policy_deny="us-central1-b", fallback="{zones: us-central1-b}")
    assert file.top(
        partitions="{other: {}}",
        limits="{partitions: {other: {max_hourly_cost: 1}}}",
        prices="{a: 1}",
        n={"fallback": "{machine_type: unpriced}"},
    ).has_limits


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"orphan_grase": "1"},
            ':3: orphan_grase: is not a key here, and is ignored. Did you mean "orphan_grace"?',
        ),
        ({"n": {"EnablePlacement": "true"}}, 'Did you mean "enable_placement"?'),
        ({"limits": "{xyzzy: 1}"}, "limits.xyzzy: is not a key here"),
        ({"enable_slurm_gcp_plugins": "true"}, '"true" has no effect'),
        ({"enable_slurm_gcp_plugins": "{max_hops: {max_hops: 1}}"}, "a map has no effect"),
        (
            {"extra_logging_flags": "{subproc: yes, hostlists: no, trace_api: yes}"},
            "subproc: has no",
        ),
        ({"n": {"network_tier": "PREMIUM"}}, "Set the tier in the instance template"),
        ({"n": {"instance_properties_json": "'{\"a\": 1}'"}}, "is not read"),
        ({"n": {"placement_max_distance": "2"}}, "Set enable_placement"),
        ({"n": RESERVED | {"fallback": "{machine_type: a}"}}, "stays in the reservation"),
        ({"name": "all"}, "means every node to Slurm"),
        ({"partitions": "{default: {}}"}, "makes no partition"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_ignored_earns_one_warning(file, keys, message):
    file.top(**keys)
    (warning,) = file.warnings
    assert message in warning


def test_a_nodeset_without_counts_gets_ten_nodes_and_a_warning(file):
    assert file.nodeset(node_count_dynamic_max="").size == 10
    assert "has no node count" in file.warnings[0]
    assert file.nodeset(node_count_dynamic_max="", node_count_static="2").size == 2
    assert file.warnings == []


def test_a_flood_of_warnings_is_cut_short(file):
    file.top(**{f"key{number}": "1" for number in range(2000)})
    assert len(file.warnings) == 51
    assert "more warnings" in file.warnings[-1]


def test_an_account_in_two_spellings_is_refused(file):
    limits = "{accounts: {Bio: {max_nodes: 1}, bio: {max_nodes: 5}}}"
    assert 'accounts.bio: is the same account to Slurm as "Bio"' in file.refusal(limits=limits)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a: &a {"
            + ", ".join(f"k{n}: 1" for n in range(999))
            + "}\nb: {<<: ["
            + "*a, " * 999
            + "]}",
            "aliases included",
        ),
        ("a: &a " + "z," * 9_999 + "\nb: [" + "*a, " * 99 + "]", "aliases included"),
        ("".join(f"%TAG !t{n}! x\n" for n in range(999)) + "---\nproject: p", "%TAG"),
    ],
    ids=["merge keys", "a list in one scalar", "directives"],
)
def test_a_small_file_that_stands_for_much_work_is_refused(file, text, cause):
    assert cause in file.refusal(text)


def test_an_endless_link_is_refused(file):
    assert "right form" in file.refusal(n={"instance_template": "t" * 2000})
