"""Write docs/commands.md from the commands' own parsers."""

import argparse
from pathlib import Path

from more_itertools import map_reduce

from slurm_gcp.cli.main import COMMANDS, parser_of

PAGE = Path(__file__).with_name("commands.md")
SHARED = {"--help", "--config", "--debug", "--trace-api", "--dry-run", "--json"}
START = """\
# Commands

<!-- `make docs` writes this page from the commands' help. -->

| Option | Meaning |
|---|---|
| `--config FILE` | [The configuration](configuration.md) |
| `--dry-run` | For a command that changes something: show the plan. Nothing is written. |
| `--json` | Print [one JSON object](json.md). Not for `demo` or `sandbox`. |
| `-d`, `--debug`; `-t`, `--trace-api` | Log each step; log each API call, without secrets |
| `--help` | More about the command, with examples |

The exit status is 0 when done, 1 if some work or a check failed, and 2 for bad usage or a bad
configuration. Results go to stdout, and logs to stderr. `NO_COLOR` is honoured. For completion,
add `eval "$(slurm-gcp --completion bash)"` to `~/.bashrc`; `zsh` and `tcsh` work too.
"""


def spelling(action):
    name = action.option_strings[-1] if action.option_strings else ""
    value = action.metavar or action.dest.upper()
    if action.nargs in ("?", "*"):
        value = f"[{value}]"
    return " ".join(filter(None, (name, value if action.nargs != 0 else "")))


def arguments(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (f"- `{sub.dest}`: {sub.help}" for sub in action._choices_actions)
        elif action.help != argparse.SUPPRESS and SHARED.isdisjoint(action.option_strings):
            words = f": {action.help % vars(action)}" if action.help else ""
            yield f"- `{spelling(action)}`{words}"


def render():
    parts = [START.rstrip()]
    for task, names in map_reduce(COMMANDS, lambda name: COMMANDS[name].task).items():
        parts.append(f"## {task[0].upper()}{task[1:]}")
        for name in names:
            parser = parser_of(name)
            summary = parser.description.partition("\n\n")[0].strip()
            parts += [f"### `{name}`", summary, "\n".join(arguments(parser))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
