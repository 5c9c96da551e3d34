"""`python -m tests.benchmarks [NAME ...]`. Each row says whether it holds its bound."""

import importlib
import sys

NAMES = (
    "hooks",
    "rate_limits",
    "slow_cloud",
    "fast_start",
    "failover",
    "capacity",
    "storm",
    "long_storm",
    "history",
    "budgets",
    "accounts",
    "sharing",
    "workflows",
    "warm",
)

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"Choose from: {', '.join(NAMES)}.")
    print(f"\n== {name}", flush=True)
    importlib.import_module(f"tests.benchmarks.{name}").main()
