def test_a_pause_is_recorded_against_its_own_nodeset_alone(sim):
    sim.setup({name: sim.nodeset(name) for name in ("a", "b")})
    sim.start()
    sim.cli("pause", "a", "--reason", "first")
    assert sim.cli("pause", "b", "--reason", "second", "--json").json["drained"] == "c-b-[0-9]"
    assert "second" not in sim.cli("why", "c-a-0").out
