"""A throwaway machine for the boot scripts: namespaces of its own, and a metadata server.

Slurm, munge, curl and bind mounts are real. systemctl and the NFS client are stand-ins.
"""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

STAND_INS = Path(__file__).with_name("stand_ins")
NODE = "c-n-0"
CONFIGLESS = "cloud_reg_addrs,power_save_interval=1,enable_configless"
TOKEN = "token-of-the-vm"
_AS_SELF = [] if os.getuid() == 0 else ["--map-current-user", "--keep-caps"]
_UNSHARE = ["unshare", *_AS_SELF, "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_INIT = """
mount -n --bind "$1/etc" /etc; mount -nt tmpfs none /run; mount -nt tmpfs none /var/lib
[[ ! $2 ]] || mount -nt overlay -o "lowerdir=$1/lib:$2" none "$2"
echo ready
while read -r script; do bash "$script" </dev/null >"$script.out" 2>&1 && echo 0 || echo $?; done
"""


class MetadataServer(ThreadingHTTPServer):
    """Serves an instance's metadata, and Secret Manager's answer for the names in `secrets`."""

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        token = json.dumps({"access_token": TOKEN, "expires_in": 3599})
        self.values = {"name": name, "preempted": "FALSE", "service-accounts/default/token": token}
        self.secrets = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def show(self, instance):
        """Serve the items that the emulator's VM has now."""
        self.values = {k: v for k, v in self.values.items() if not k.startswith("attributes/")}
        self.set_attributes({item["key"]: item["value"] for item in instance["metadata"]["items"]})

    def set_attributes(self, items):
        self.values |= {f"attributes/{key}": value for key, value in items.items()}
        if url := items.get("slurm_gcp_key_url"):
            self.values["attributes/slurm_gcp_key_url"] = f"http://{self.host}{urlsplit(url).path}"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/v1/"):
            allowed = self.headers["Authorization"] == f"Bearer {TOKEN}"
            secret = self.server.secrets.get(self.path.removeprefix("/v1/").removesuffix(":access"))
            payload = {"data": base64.b64encode(secret or b"").decode(), "dataCrc32c": "1"}
            body = secret and json.dumps({"name": self.path, "payload": payload}, indent=2)
        else:
            allowed = self.headers["Metadata-Flavor"] == "Google"
            body = self.server.values.get(self.path.removeprefix("/computeMetadata/v1/instance/"))
        self.send_response(403 if not allowed else 404 if body is None else 200)
        self.end_headers()
        self.wfile.write(body.encode() if allowed and body else b"")

    def log_message(self, *_):
        pass


class Machine:
    """A context manager. /etc is `self.etc`; /run and /var/lib are empty; NFS serves `exports`."""

    def __init__(self, folder, install, name):
        probe = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
        if probe.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(probe.stderr)
        self.folder, self.etc, self.exports = folder, folder / "etc", folder / "exports"
        self.metadata = MetadataServer(name)
        self._write_etc(install)
        programs = [STAND_INS, install.bin_dir, install.sbin_dir, install.munged.parent]
        env = {
            "PATH": ":".join([*map(str, programs), os.defpath]),
            "GCE_METADATA_HOST": self.metadata.host,
            "SLURM_CONF": "/run/slurm/conf/slurm.conf",
            "EXPORTS": str(self.exports),
            "SYSTEMCTL_CALLS": str(folder / "systemctl.calls"),
        }
        self._init = subprocess.Popen(
            [*_UNSHARE, "bash", "-ec", _INIT, "init", folder, self._place_plugins(install)],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._init.stdout.readline() == "ready\n"

    def _place_plugins(self, install):
        """Until it has slurm.conf, slurmd seeks its plugins only where the package puts them."""
        if not install.plugin_dir or install.plugin_dir.is_relative_to("/usr"):
            return ""
        (self.folder / "lib").mkdir()
        (self.folder / "lib" / install.plugin_dir.name).symlink_to(install.plugin_dir)
        return f"/usr/lib/{install.plugin_dir.parent.name}"

    def _write_etc(self, install):
        for name in ("default", "munge"):
            (self.etc / name).mkdir(parents=True)
        shutil.copytree("/etc/alternatives", self.etc / "alternatives", symlinks=True)
        for name in ("passwd", "group", "ld.so.cache"):
            shutil.copy(f"/etc/{name}", self.etc)
        users = (self.etc / "passwd").read_text().splitlines()
        users = [each for each in users if not each.startswith(("munge:", "slurm:"))]
        users += [f"{each}:x:{os.getuid()}:{os.getgid()}::/:" for each in ("munge", "slurm")]
        (self.etc / "passwd").write_text("\n".join(users) + "\n")
        (self.etc / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (self.etc / "fstab").touch()
        (self.etc / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        # -b, because the host was not really booted after Slurm asked for the node.
        options = f"-b -d {install.sbin_dir}/slurmstepd"
        (self.etc / "default/slurmd").write_text(f'SLURMD_OPTIONS="{options}"\n')

    def export(self, path, content):
        """Put a file on an NFS server. `path` is SERVER:/PATH."""
        file = self.exports / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)

    def run(self, text):
        """Run a script inside, and return its status and output."""
        script = self.folder / "script"
        script.write_text(text)
        print(script, file=self._init.stdin, flush=True)
        status = int(self._init.stdout.readline())
        return status, script.with_suffix(".out").read_text()

    def boot(self):
        return self.run(self.metadata.values["attributes/startup-script"])

    @property
    def systemctl_calls(self):
        calls = self.folder / "systemctl.calls"
        return calls.read_text().splitlines() if calls.exists() else []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._init.kill()
        self._init.communicate()
        self.metadata.__exit__()


def submit_to_a_vm_that_only_its_script_can_boot(world, script="true", *options, **settings):
    cluster = world.start(SlurmctldParameters=CONFIGLESS, SuspendTime=600, **settings)
    # As at a real site, the node is defined in an included file, which slurmd must be sent too.
    before, word, rest = cluster.conf.read_text().partition("NodeName=")
    cluster.stop_controller()
    cluster.conf.with_name("cloud.conf").write_text(word + rest)
    cluster.conf.write_text(f"{before}Include cloud.conf\n")
    cluster.start_controller()
    cluster.break_boot(NODE)
    job = world.submit("-w", NODE, *options, script=script)
    world.until(world.cloud.instances, "the VM exists")
    socket = re.search(r"socket=([^,\s]+)", cluster.conf.read_text())[1]
    (Path(socket).parent / NODE).mkdir()
    return job, Path(socket).with_name("munge.key").read_bytes()
