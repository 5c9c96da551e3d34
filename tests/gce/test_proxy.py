"""The https_proxy key, against a proxy on loopback that refuses every tunnel."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from slurm_gcp.config.load import load
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.transport import Proxy
from slurm_gcp.model.errors import CloudError


@pytest.fixture
def proxy():
    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            server.asked.add((self.path, self.headers["Proxy-Authorization"].split()[1]))
            self.send_error(407)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.asked, server.url = set(), f"http://me:s3cret%40@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def get_region(world):
    client = Client(load(world.config_path)[0], retry_seconds=0)
    return client.call("regions.get", region="us-central1", fields="name")


@pytest.mark.parametrize("host", ["api.invalid", "token.invalid"])
def test_the_api_and_the_token_go_through_it_and_its_password_is_not_told(world, proxy, host):
    top = {"https_proxy": proxy.url}
    if host == "api.invalid":
        top |= {f"{api}_endpoint": f"https://{host}" for api in ("compute", "billing", "tpu")}
    else:
        key = world.folder / "key.json"
        key.write_text(json.dumps(json.loads(key.read_text()) | {"token_uri": f"https://{host}"}))
    world.config_path.write_text(
        yaml.safe_dump(yaml.safe_load(world.config_path.read_text()) | top)
    )
    with pytest.raises(CloudError, match="407") as refusal:
        get_region(world)
    assert proxy.asked == {(f"{host}:443", base64.b64encode(b"me:s3cret@").decode())}
    assert "s3cret" not in str(refusal.value)


def test_loopback_and_the_metadata_server_go_direct(world, proxy):
    world.configure(world.config | {"https_proxy": proxy.url})
    assert get_region(world)["name"] == "us-central1"
    assert not proxy.asked
    for host in ("localhost", "127.0.0.2", "::1", "169.254.169.254", "Metadata.google.internal."):
        assert not Proxy(proxy.url).applies_to(host)


@pytest.mark.parametrize(
    "value",
    ["me:s3cret@p:1", "http://me:s3cret", "http://me:s3cret\t@p:1", "https://me:s3cret@p:1"],
)
def test_a_bad_address_is_refused_without_its_password(world, value):
    world.configure(world.config | {"https_proxy": value})
    result = world.cli("status")
    assert result.status == 2 and "https_proxy" in result.err and "s3cret" not in result.err
