"""Prices from the catalogue, through the real client."""

import json

import pytest
from googleapiclient.discovery_cache import get_static_doc

from slurm_gcp.sandbox.emulator import billing
from tests.harness import A

FLEX = {"dws_flex": {"enabled": True}, "zone_policy_allow": ["us-central1-a"]}
SPOT = {"template": {"spot": True}}
NO_DISK = {"instance_properties": {"disks": []}}
# Published totals of 2026, in USD an hour and without a boot disk.
CASES = [
    ("n1-standard-8", "us-central1", {}, 0.379998),
    ("n2-standard-8", "us-central1", {}, 0.388472),
    ("n2-standard-8", "us-central1", SPOT, 0.18424),
    ("n2-standard-8", "europe-west4", {}, 0.427664),
    ("n2-standard-8", "europe-west4", SPOT, 0.155472),
    ("n2d-standard-8", "us-central1", {}, 0.337968),
    ("e2-medium", "us-central1", {}, 0.033506),
    ("c2-standard-60", "us-central1", {}, 3.13212),
    ("c2d-standard-112", "us-central1", {}, 5.084688),
    ("c2d-standard-112", "us-central1", SPOT, 1.708),
    ("c3-standard-8-lssd", "us-central1", {}, 0.485408),
    ("c3-standard-8-lssd", "us-central1", SPOT, 0.142773),
    ("c4d-standard-8", "us-central1", {}, 0.377982),
    ("g2-standard-8", "us-central1", {}, 0.853624),
    ("a2-highgpu-1g", "us-central1", {}, 3.673385),
    ("n2-custom-8-32768", "us-central1", {}, 0.407896),
    ("a3-highgpu-8g", "us-central1", FLEX, 38.320038),
]
N2 = 0.388472


def nodeset(world, name, machine_type, region="us-central1", **keys):
    subnetwork = f"projects/demo/regions/{region}/subnetworks/default"
    return world.nodeset(name, machine_type, subnetwork=subnetwork, **NO_DISK | keys)


def prices(world, *options):
    return world.cli("prices", *options, "--json").json["prices"]


def test_published_prices_are_met_to_the_cent_per_hundred_hours(world):
    world.setup(
        {
            f"s{n}": nodeset(world, f"s{n}", machine_type, region, **keys)
            for n, (machine_type, region, keys, _) in enumerate(CASES)
        }
    )
    found = prices(world, "--update")
    assert [(row["machine_type"], row["region"], row["hourly"]) for row in found] == [
        (machine_type, region, pytest.approx(total, abs=0.005 / 100))
        for machine_type, region, _, total in CASES
    ]
    assert {row["source"] for row in found} == {"catalogue"}


def disk(kind, gib, **more):
    return {"initializeParams": {"diskType": kind, "diskSizeGb": str(gib), **more}}


@pytest.mark.parametrize(
    ("machine_type", "region", "properties", "expected"),
    [
        # Its first tier is free.
        ("n2-standard-8", "us-central1", {"disks": [disk("pd-standard", 730)]}, N2 + 0.04),
        (
            "n2-standard-8",
            "us-central1",
            {"disks": [disk("pd-balanced", 73), disk("pd-ssd", 730), disk("local-ssd", 375)]},
            N2 + 0.01 + 0.17 + 375 * 0.08 / 730,
        ),
        (
            "n2-standard-8",
            "us-central1",
            {"disks": [disk("hyperdisk-balanced", 730, provisionedIops="3730")]},
            N2 + 0.08 + 0.005,
        ),
        (
            "n1-standard-8",
            "us-central1",
            {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]},
            0.379998 + 0.7,
        ),
        (
            "n2-custom-2-32768-ext",
            "us-central1",
            {},
            2 * 0.03319155 + 16 * 0.00444885 + 16 * 0.00955,
        ),
        # Two SKUs cover the region.
        ("n2-standard-8", "us-east4", {}, 8 * 0.0356 + 32 * 0.00477),
        ("a4-highgpu-8g", "us-central1", {}, 8 * 16.11),
        ("a4-highgpu-8g", "us-central1", {"scheduling": {"provisioningModel": "SPOT"}}, 8 * 4.95),
    ],
)
def test_every_part_is_priced(world, machine_type, region, properties, expected):
    patch = {"disks": []} | properties
    world.setup({"n": nodeset(world, "n", machine_type, region, instance_properties=patch)})
    assert prices(world, "--update")[0]["hourly"] == pytest.approx(expected)


def test_a_missing_part_means_no_price_and_a_typed_price_wins_undiscounted(world):
    fallback = [{"machine_type": name} for name in ("n2d-standard-8", "c2-standard-8")]
    top = {"prices": {"c2-standard-8": 9}, "price_discount": "25%"}
    world.setup({"n": nodeset(world, "n", "n2-standard-8", fallback=fallback)}, top=top)
    assert [row["hourly"] for row in prices(world)] == [None, None, 9]
    assert "prices --update" in world.cli("prices").out and not world.cloud.count("skus.list")
    skus = world.cloud.billing.skus
    skus[:] = [sku for sku in skus if not sku.description.startswith("N2D AMD Instance Ram")]
    assert [
        (row["hourly"], row["source"], row["missing"]) for row in prices(world, "--update")
    ] == [
        (pytest.approx(N2 * 0.75), "catalogue", []),
        (None, None, ["memory"]),
        (9, "config", []),
    ]
    assert "lacks memory" in world.cli("prices").out


def test_prices_in_one_currency_are_never_shown_as_another(world):
    nodesets = {"n": nodeset(world, "n", "n2-standard-8")}
    world.setup(nodesets)
    prices(world, "--update")
    world.setup(nodesets, top={"currency": "eur"})
    assert prices(world)[0]["hourly"] is None
    assert prices(world, "--update")[0]["hourly"] == pytest.approx(N2 * 0.9)


@pytest.mark.parametrize("fault", ["disabled", "empty", "second page", "dry run"])
def test_a_fetch_that_fails_keeps_the_last_good_prices(sim, fault):
    sim.setup({"n": nodeset(sim, "n", "n2-standard-8")})
    prices(sim, "--update")
    catalogue = sim.cloud.billing
    catalogue.set_price("N2 Instance Core running in Americas", 1)
    if fault == "second page":
        sim.after("skus", lambda: setattr(catalogue, "enabled", False))
    catalogue.enabled = fault != "disabled"
    catalogue.skus *= fault != "empty"
    result = sim.cli("prices", "--update", *["--dry-run"] * (fault == "dry run"))
    assert result.status == (fault != "dry run")
    assert prices(sim)[0]["hourly"] == pytest.approx(N2)


def test_a_damaged_price_file_is_no_prices_until_the_next_update(world):
    prices(world, "--update")
    (world.state_dir / "prices.json").write_text('{"fetched": "soon"')
    assert prices(world)[0]["hourly"] is None
    assert prices(world, "--update")[0]["hourly"]


def test_sync_fetches_daily_once_asked_to_and_a_hook_never_does(sim):
    sim.setup(machine_type="n2-standard-8")
    sim.start(sync_every=None)
    sim.sync()
    assert not sim.cloud.count("skus.list")
    before = prices(sim, "--update")[0]["hourly"]
    pages = sim.cloud.count("skus.list")
    sim.cloud.billing.set_price("N2 Instance Core running in Americas", 0.131611)
    sim.advance(23 * 3600)
    sim.sync()
    sim.advance(2 * 3600)
    sim.until_job(sim.submit(script="sleep 1"), "COMPLETED")
    assert sim.cloud.count("skus.list") == pages

    sim.cloud.billing.enabled = False
    failed = sim.sync()
    assert failed.status == 0 and "Keeping the prices" in failed.err
    sim.cloud.billing.enabled = True
    sim.sync()
    assert sim.cloud.count("skus.list") == pages + 1
    sim.advance(3601)
    sim.sync()
    assert prices(sim)[0]["hourly"] == pytest.approx(before + 0.8)


def test_the_emulators_catalogue_has_the_shape_of_googles():
    schemas = json.loads(get_static_doc("cloudbilling", "v1"))["schemas"]

    def check(value, schema):
        schema = schemas.get(schema.get("$ref"), schema)
        kinds = {"object": dict, "array": list | tuple, "string": str}
        assert isinstance(value, kinds.get(schema["type"], int | float))
        if isinstance(value, dict):
            for key, inner in value.items():
                check(inner, schema["properties"][key])
        elif schema["type"] == "array":
            for inner in value:
                check(inner, schema["items"])

    check(billing.Billing(page_size=5000).page({}), schemas["ListSkusResponse"])


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("listed", ["n2", "c2", "n4", "n2d", "n2 Spot"]),
        # The catalogue has no N4, and E2 would be cheaper but is not permitted.
        ("cheapest", ["n2 Spot", "n2d", "n2", "c2", "n4"]),
    ],
)
def test_the_order_of_offerings(sim, order, expected):
    fallback = [{"machine_type": f"{series}-standard-8"} for series in ("c2", "n4", "n2d")]
    fallback.append({"provisioning_model": "SPOT"})
    sim.setup(
        machine_type="n2-standard-8", zone_policy_allow=[A], fallback=fallback, fallback_order=order
    )
    prices(sim, "--update")
    tried = []
    for number in range(5):
        (made,) = sim.resume(f"c-n-{number}", "--json").json["created"]
        kind, model = made["machine_type"], made["provisioning_model"]
        tried.append(kind.partition("-")[0] + " Spot" * (model == "SPOT"))
        sim.cloud.exhaust(A, machine_type=kind, model=model)
    assert tried == expected


def test_a_reservation_is_paid_for_so_it_comes_before_anything_cheaper(world):
    world.cloud.add_reservation("paid", A, count=1, machine_type="c2-standard-8")
    spot = {"provisioning_model": "SPOT", "reservation_name": "none"}
    keys = {"zone_policy_allow": [A], "fallback": [spot], "fallback_order": "cheapest"}
    world.setup(reservation_name="paid", **keys)
    prices(world, "--update")
    made = [world.resume(node, "--json").json["created"][0] for node in ("c-n-0", "c-n-1")]
    assert [vm["provisioning_model"] for vm in made] == ["STANDARD", "SPOT"]


def test_a_cost_limit_counts_fetched_prices(world):
    world.setup(machine_type="n2-standard-8", top={"limits": {"max_hourly_cost": 1}})
    assert world.resume("c-n-0").status == 1
    prices(world, "--update")
    assert world.resume("c-n-[1-2]").status == 0
    for path in world.state_dir.glob("state.db*"):
        path.unlink()
    assert "max_hourly_cost" in world.resume("c-n-3", "--json").json["failed"][0]["reason"]


def test_a_vm_that_no_sync_saw_keeps_the_price_of_its_time(sim):
    sim.setup(top={"prices": {"c2-standard-8": 3600}})
    sim.resume("c-n-0")
    sim.advance(100)
    sim.cli("suspend", "c-n-0")
    sim.setup(top={"prices": {"c2-standard-8": 1}})
    assert sim.cli("cost", "--json").json["total"]["estimated_cost"] == pytest.approx(105, abs=6)
