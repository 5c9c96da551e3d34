def metadata(world):
    return {
        item["key"]: item["value"] for item in world.cloud.instance("c-n-0")["metadata"]["items"]
    }


def test_a_hold_is_written_where_the_watchdog_can_read_it(world):
    world.resume("c-n-0")
    before = metadata(world)
    until = world.cli("hold", "c-n-0", "--json").json["until"]
    assert metadata(world) == before | {"slurm_gcp_hold_until": str(until)}
    world.cli("release", "c-n-0")
    assert metadata(world) == before
