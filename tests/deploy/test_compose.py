"""No container runs here. Compose reads its file, and the commands in it run as local processes."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from plantgate.storage.accounts.store import AccountStore
from support.machine import BEYOND_LOOPBACK, ROOT, free_port, require_program
from support.processes import started
from support.prometheus import prometheus
from support.waiting import eventually, wait_until

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text(encoding="utf-8"))["services"]


@pytest.fixture(scope="module")
def resolved():
    command = [require_program("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--format=json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_every_mounted_file_exists_and_is_read_only(resolved):
    mounts = [mount for service in resolved["services"].values() for mount in service["volumes"]]
    binds = [mount for mount in mounts if mount["type"] == "bind"]
    assert binds
    assert [mount for mount in binds if not (Path(mount["source"]).exists() and mount["read_only"])] == []


def test_ports_are_on_loopback_and_only_the_gateway_reaches_the_plant(resolved):
    services = resolved["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert {name for name, service in services.items() if "plant" in service.get("networks", ())} == {
        "plant",
        "gateway",
    }
    assert list(services["plant"]["networks"]) == ["plant"]
    assert resolved["networks"]["plant"]["internal"]


def test_images_are_pinned_and_read_only():
    for service in SERVICES.values():
        assert service["read_only"]
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])


def test_the_image_owns_every_folder_that_a_volume_covers():
    """Otherwise the volume would belong to root, and the first start could write nothing."""
    owned = re.findall(r"install -d -o 10001 .*", (ROOT / "Dockerfile").read_text(encoding="utf-8"))
    mounts = [mount.split(":") for service in SERVICES.values() if "build" in service for mount in service["volumes"]]
    assert {target for source, target, *_ in mounts if "/" not in source} <= set(" ".join(owned).split())


class Stack:
    """Each service sees only what it mounts: a path that it does not is left as it is, and so is not found."""

    def __init__(self, folder):
        self.folder = folder
        plant, self.port = free_port(), free_port()
        self._addresses = {
            "plant:4840": f"127.0.0.1:{plant}",
            "--port=4840": f"--port={plant}",
            "0.0.0.0:8080": f"{BEYOND_LOOPBACK}:{self.port}",
            "gateway:8080": f"127.0.0.1:{self.port}",
            "0.0.0.0": "127.0.0.1",
        }

    def lay_out(self, name):
        """Returns a function that swaps the paths and addresses in a text."""
        paths, files = {}, []
        for source, target, *_ in (mount.split(":") for mount in SERVICES[name]["volumes"]):
            local = paths[target] = self.folder / name / target[1:] if "/" in source else self.folder / source
            local.parent.mkdir(parents=True, exist_ok=True)
            if "/" not in source:
                local.mkdir(exist_ok=True)
            elif (DEPLOY / source).is_dir():
                shutil.copytree(DEPLOY / source, local, dirs_exist_ok=True)
            else:
                files.append((DEPLOY / source, local))

        def swap(text):
            swaps = {target: local.as_posix() for target, local in paths.items()} | self._addresses
            text = re.sub(rf"({'|'.join(map(re.escape, swaps))})(?![\w-])", lambda found: swaps[found[0]], text)
            assert not re.search(r"""(^|[="])/(etc|var)/(lib/)?plantgate""", text), f"{name} does not mount it: {text}"
            return text

        for source, local in files:
            local.write_text(swap(source.read_text(encoding="utf-8")), encoding="utf-8")
        return swap

    def command(self, name):
        swap = self.lay_out(name)
        return [swap(word) for word in SERVICES[name].get("entrypoint") or SERVICES[name]["command"]]

    def set_up(self, *arguments):
        program, *rest = self.command("setup")
        assert program == "python"
        done = subprocess.run([sys.executable, *rest, *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def up(self):
        with ExitStack() as running:
            plant, gateway = (
                running.enter_context(started(self.folder / f"{name}.log", *self.command(name)))
                for name in ("plant", "gateway")
            )
            plant.says("signed and encrypted")
            address = gateway.says(r"at (http://\S+)")[1]
            api = running.enter_context(httpx.Client(base_url=address, timeout=30, trust_env=False))
            wait_until(lambda: api.get("/readyz").is_success, "the gateway to be ready")
            yield plant, gateway, api

    def is_healthy(self):
        env = os.environ | {"PLANTGATE_HEALTH_URL": f"http://127.0.0.1:{self.port}/healthz"}
        done = subprocess.run([sys.executable, DEPLOY / "healthcheck.py"], env=env, capture_output=True, check=False)
        return done.returncode == 0


def close_the_loop(stack, user, password):
    with stack.up() as (plant, gateway, api):
        session = api.post("/api/v1/session", json={"name": user, "password": password}).raise_for_status()
        api.headers["X-CSRF-Token"] = session.json()["csrf_token"]
        assert api.get("/api/v1/loops/pump").json()["mode"] == "shadow"

        def pressure():
            return float(re.search(r'plantgate_input\{.*input="pressure".* (.*)', api.get("/metrics").text)[1])

        assert pressure() < 20
        api.put("/api/v1/loops/pump/mode", json={"mode": "auto"}).raise_for_status()
        wait_until(lambda: abs(pressure() - 30) < 2, "the pressure to reach its target")
        assert api.get("/api/v1/loops/pump").json()["in_control"]
        assert stack.is_healthy()

        assert gateway.end(signal.SIGTERM) == 0
        plant.says("the DCS has the loop back")
        assert "shed, because" not in plant.output


@pytest.mark.long
def test_the_stack_closes_the_loop_over_its_encrypted_link_and_again_after_a_restart(tmp_path):
    stack = Stack(tmp_path)
    user, password = re.search(r"Console +\S+ +(\S+) +(\S+)", stack.set_up("--show-logins")).groups()
    secrets = {
        path: path.read_bytes() for kind in ("*password", "token", "*.key", "*.der") for path in tmp_path.rglob(kind)
    }
    close_the_loop(stack, user, password)
    assert not stack.is_healthy()

    assert password not in stack.set_up()
    assert {path: path.read_bytes() for path in secrets} == secrets
    close_the_loop(stack, user, password)


@pytest.mark.long
async def test_prometheus_scrapes_with_the_token_that_setup_adds_even_to_an_older_stack(tmp_path):
    stack = Stack(tmp_path)
    AccountStore(tmp_path / "state").add_user("engineer", "engineer", "from before")
    stack.set_up()
    assert stat.S_IMODE((tmp_path / "scrape/token").stat().st_mode) == 0o640
    assert SERVICES["prometheus"]["group_add"] == ["10001"]
    config = Path(stack.lay_out("prometheus")("/etc/prometheus/prometheus.yml"))
    with stack.up() as (_, _, api):
        assert api.get("/metrics").status_code == 401
        async with prometheus(config) as ask:
            await eventually(lambda: ask('plantgate_input{input="pressure"}'), "a scrape")
