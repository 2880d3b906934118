"""Kubernetes and systemd, as far as their own tools can judge with no cluster and no running systemd."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from plantgate.service.connections import MAX_BURST, MAX_CONNECTIONS
from plantgate.service.site_file import load_site
from support.machine import ROOT, require_program

KUBERNETES = ROOT / "deploy" / "kubernetes"


@pytest.fixture(scope="module")
def areas():
    """Each area's objects, by kind."""
    text = subprocess.check_output([require_program("kubectl"), "kustomize", KUBERNETES], text=True)
    found = {}
    for item in yaml.safe_load_all(text):
        found.setdefault(item["metadata"].get("namespace", item["metadata"]["name"]), {})[item["kind"]] = item
    assert set(found) == {folder.name for folder in (KUBERNETES / "areas").iterdir()}
    return list(found.values())


def test_each_area_has_one_gateway_that_a_dead_plant_does_not_take_off_the_network(areas):
    for area in areas:
        spec = area["StatefulSet"]["spec"]
        (container,) = spec["template"]["spec"]["containers"]
        assert spec["replicas"] == 1
        assert area["Service"]["spec"]["selector"] == spec["template"]["metadata"]["labels"]
        probes = [container[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")]
        assert {probe["httpGet"]["path"] for probe in probes} == {"/healthz"}


def test_each_areas_site_loads_as_the_kubelet_lays_it_out(areas, tmp_path_factory):
    for area in areas:
        pod, folder = area["StatefulSet"]["spec"]["template"]["spec"], tmp_path_factory.mktemp("site")
        (source,) = (volume["configMap"] for volume in pod["volumes"] if volume["name"] == "site")
        assert source["name"] == area["ConfigMap"]["metadata"]["name"]
        for item in source["items"]:
            file = folder / "..version" / item["path"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(area["ConfigMap"]["data"][item["key"]], encoding="utf-8")
        (folder / "..data").symlink_to("..version")
        for name in {Path(item["path"]).parts[0] for item in source["items"]}:
            (folder / name).symlink_to(Path("..data", name))

        site = load_site(folder / "site.toml").site
        (container,) = pod["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        assert f"{mounts['site']}/site.toml" in container["args"]
        assert site.service.port == container["ports"][0]["containerPort"]
        assert site.service.state_dir.startswith(f"{mounts['state']}/")
        assert site.service.tls_key == f"{mounts['tls']}/tls.key"
        assert {plant.password_file for plant in site.plants.values()} == {f"{mounts['login']}/password"}


def test_systemd_accepts_the_unit(tmp_path):
    text = (ROOT / "deploy/systemd/plantgate.service").read_text(encoding="utf-8")
    assert int(re.search(r"^LimitNOFILE=(\d+)$", text, re.M)[1]) > MAX_CONNECTIONS + MAX_BURST + 2000
    unit = tmp_path / "plantgate.service"
    unit.write_text(text.replace("/opt/plantgate/bin/plantgate", sys.executable), encoding="utf-8")
    command = [require_program("systemd-analyze"), "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # It exits 0 on a misspelt key, and also remarks on the machine's own units.
    assert (done.returncode, [line for line in done.stderr.splitlines() if unit.name in line]) == (0, [])
