"""Our small discovery document, held against Google's."""

import json
from importlib import resources

import pytest

from slurm_gcp.gce import methods


def googles(version):
    documents = resources.files("googleapiclient.discovery_cache") / "documents"
    return json.loads((documents / f"compute.{version}.json").read_text())


@pytest.mark.parametrize("version", ["v1", "beta"])
def test_every_method_is_as_google_describes_it(version):
    document = googles(version)
    for method in methods.METHODS:
        resource, _, name = method.partition(".")
        small = methods.document(method, version, "https://compute.googleapis.com/")
        ours, theirs = (d["resources"][resource]["methods"][name] for d in (small, document))
        assert (ours["httpMethod"], ours["path"]) == (theirs["httpMethod"], theirs["path"])
        # A dated v1 has dropped this one. We name no date, and so get the v1 that takes it.
        undated = {"returnPartialSuccess"} if "apiVersion" in theirs else set()
        assert ours["parameters"].keys() - undated <= theirs["parameters"].keys(), method
        assert methods.is_mutation(method) == ("requestId" in theirs["parameters"]), method
        assert ("request" in ours) == ("request" in theirs), method
        assert (small["servicePath"], small["batchPath"]) == (
            document["servicePath"],
            document["batchPath"],
        )
