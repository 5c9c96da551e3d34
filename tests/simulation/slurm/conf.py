"""slurm.conf, read with none of the program's code but its host lists."""

import math
import shlex
from pathlib import Path

from slurm_gcp.slurm import hostlist

# Slurm's own.
DEFAULTS = {
    "batchstarttimeout": "10",
    "jobrequeue": "1",
    "minjobage": "300",
    "resumetimeout": "60",
    "returntoservice": "0",
    "slurmdtimeout": "300",
    "suspendtime": "INFINITE",
    "suspendtimeout": "30",
}


class Conf:
    def __init__(self, path):
        self.settings = dict(DEFAULTS)
        self.nodes, self.partitions, self._nodesets = {}, {}, {}
        self._defaults = {"nodename": {}, "partitionname": {}}
        self._read(path)

    def seconds(self, key):
        return seconds(self.settings[key])

    def option(self, key, name, default):
        """Return the number in a setting such as SchedulerParameters=bf_interval=5."""
        options = dict(word.partition("=")[::2] for word in self.words(key))
        return float(options.get(name, default))

    def words(self, key):
        return self.settings.get(key, "").lower().split(",")

    def members(self, text):
        if text.upper() == "ALL":
            return list(self.nodes)
        names = hostlist.expand(text) if text else []
        return [node for name in names for node in self._nodesets.get(name, [name])]

    def _read(self, path):
        for line in path.read_text().replace("\\\n", "").splitlines():
            words = shlex.split(line, comments=True)
            if words and words[0].lower() == "include":
                self._read(Path(path.parent, words[1]))
            elif words:
                pairs = (word.partition("=") for word in words)
                self._take({key.lower(): value for key, _, value in pairs})

    def _take(self, keys):
        kind, name = next(iter(keys.items()))
        if kind in self._defaults and name.upper() == "DEFAULT":
            self._defaults[kind] |= keys
        elif kind == "nodename":
            self.nodes |= dict.fromkeys(hostlist.expand(name), self._defaults[kind] | keys)
        elif kind == "partitionname":
            self.partitions[name] = self._defaults[kind] | keys
        elif kind == "nodeset":
            self._nodesets[name] = self.members(keys["nodes"])
        else:
            self.settings |= keys


def seconds(text):
    return math.inf if text.upper() in ("INFINITE", "-1") else float(text)
