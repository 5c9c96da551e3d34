"""Pure decisions about capacity: constraints, demand, limits and reclaim."""
