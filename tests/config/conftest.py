import pytest

from slurm_gcp.config.load import load
from slurm_gcp.model.errors import ConfigError

SMALLEST = {"project": "p", "slurm_cluster_name": "c"}
NODESET = {
    "instance_template": "t",
    "subnetwork": "regions/us-central1/subnetworks/s",
    "node_count_dynamic_max": "4",
}


class ConfigFile:
    """A config.yaml with one nodeset, `n`. Keyword values are YAML as a user would type it."""

    def __init__(self, path):
        self.path = path
        self.warnings = []

    def read(self, content):
        self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        config, self.warnings = load(self.path)
        return config

    def top(self, n=None, name="n", **keys):
        lines = [f"{key}: {value}" for key, value in (SMALLEST | keys).items()]
        lines += ["nodeset:", f"  {name}:"]
        lines += [f"    {key}: {value}" for key, value in (NODESET | (n or {})).items()]
        return self.read("\n".join(lines))

    def nodeset(self, **keys):
        return self.top(n=keys).nodeset["n"]

    def refusal(self, content=None, **keys):
        with pytest.raises(ConfigError) as error:
            self.top(**keys) if content is None else self.read(content)
        message = str(error.value)
        assert message.startswith(str(self.path))
        assert message.isprintable()
        return message


@pytest.fixture
def file(tmp_path):
    return ConfigFile(tmp_path / "config.yaml")
