"""The alert rules and the dashboards, against a real Prometheus."""

import json
import re
import subprocess
import time
from contextlib import asynccontextmanager

import yaml
from cryptography import x509

from plantgate.core.records import Mode
from plantgate.demo.starter import EXAMPLES
from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.opcua.trust import TrustList
from plantgate.service.http import serving
from plantgate_sim.options import Security
from support.machine import ROOT, require_program
from support.prometheus import prometheus
from support.rigs import gateway_on, simulator
from support.sites import INTERVAL_S, pump_site, write_site
from support.waiting import eventually

PROMETHEUS = ROOT / "deploy" / "prometheus"
DASHBOARDS = [json.loads(path.read_bytes()) for path in sorted(ROOT.glob("deploy/grafana/dashboards/*.json"))]


def read_yaml(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


RULES = [rule for group in read_yaml(PROMETHEUS / "alerts.yml")["groups"] for rule in group["rules"]]


def test_the_rules_pass_their_cases():
    command = [require_program("promtool"), "test", "rules", PROMETHEUS / "alerts.test.yml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_that_fires_it_and_a_runbook_entry():
    cases = [case for test in read_yaml(PROMETHEUS / "alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    runbook = (ROOT / "docs/runbook.md").read_text(encoding="utf-8")
    names = {rule["alert"] for rule in RULES}
    assert names == {case["alertname"] for case in cases if case.get("exp_alerts")}
    assert names == set(re.findall(r"^## (Plantgate\w+)$", runbook, re.M))
    assert all(rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}" for rule in RULES)


def test_every_panel_uses_the_provisioned_data_source():
    (source,) = read_yaml(ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert {panel["datasource"]["uid"] for board in DASHBOARDS for panel in board["panels"]} == {source["uid"]}


@asynccontextmanager
async def secured_pump_with_a_model(folder):
    """So that every series exists, the certificates' and the model's too."""
    (folder / "password").write_text("secret")
    model = (EXAMPLES / "pump-model.toml").read_text(encoding="utf-8")
    (folder / "model.toml").write_text(model.replace("period_s = 5.0", f"period_s = {INTERVAL_S}"), encoding="utf-8")
    async with simulator(security=Security(folder / "sim", "apc", "secret")) as sim:
        load_identity(folder / "state")
        (folder / "sim/trusted/gateway.der").write_bytes(certificate_path(folder / "state").read_bytes())
        server = x509.load_der_x509_certificate((folder / "sim/server.der").read_bytes())
        TrustList(folder / "state").pin(sim.endpoint, server)
        site = pump_site(sim.endpoint)
        site["plants"]["rig"] |= {"security": "best", "user": "apc", "password_file": "password"}
        site["loops"]["pump"]["constraints"] = {"model": "model.toml", "limits": {"pressure": {"max": 42}}}
        async with gateway_on(write_site(folder, site), sim) as rig:
            yield rig


def prometheus_scraping(folder, target):
    """With the stack's rules, a target listed as the manual lists it, and a quicker pace."""
    config = read_yaml(PROMETHEUS / "prometheus.yml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "250ms"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    static = {"targets": [target], "labels": {"job": "plantgate"}}
    config["scrape_configs"] = [{"job_name": "edge-1", "static_configs": [static]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    return prometheus(folder / "prometheus.yml")


def as_grafana_sends(query, instance):
    for name, value in {"$instance": instance, "$loop": "pump", "$__rate_interval": "1m"}.items():
        query = query.replace(name, value)
    return query


async def shown_in(title, ask, instance):
    (panel,) = (panel for board in DASHBOARDS for panel in board["panels"] if panel["title"] == title)
    return [found["condition"] for found in await ask(as_grafana_sends(panel["targets"][0]["expr"], instance))]


async def test_a_real_trip_fires_its_alert_and_every_dashboard_query_has_data(tmp_path):
    async with secured_pump_with_a_model(tmp_path) as rig, serving(rig.gateway) as address:
        instance = address.removeprefix("http://")
        async with prometheus_scraping(tmp_path, instance) as ask:
            began = time.time()
            await eventually(lambda: ask("up == 1"), "the first scrape")
            assert not await ask('ALERTS{alertname="PlantgateLoopTripped"}')
            assert await shown_in("Trip", ask, instance) == ["None"]
            assert await shown_in("Trip", ask, "a gateway that is down") == []

            await rig.engage(Mode.ADVISORY)
            recommendation = await eventually(lambda: rig.state().recommendation, "a recommendation")
            await rig.gateway.approve(recommendation.id, "ada")
            await rig.gateway.set_mode("pump", Mode.AUTO, "ada")
            await eventually(lambda: ask("plantgate_prediction_error and on (loop) plantgate_filtered_setpoint"))

            rig.sim.set_fault("pump-stopped")
            firing = 'ALERTS{alertname="PlantgateLoopTripped", alertstate="firing"}'
            (alert,) = await eventually(lambda: ask(firing), "the alert")
            assert (alert["loop"], alert["condition"]) == ("pump", "permissive")
            assert await shown_in("Trip", ask, instance) == await shown_in("Hold", ask, instance) == ["permissive"]

            await eventually(
                lambda: ask('plantgate_service_factor_ratio and on (loop) plantgate_service_seconds{time="free"}')
            )
            for board in DASHBOARDS:
                for target in (target for panel in board["panels"] for target in panel["targets"]):
                    query = as_grafana_sends(target["expr"], instance)
                    assert await ask(query, since=None if target.get("instant") else began), query
                for variable in board["templating"]["list"]:
                    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                    found = await ask(as_grafana_sends(series, instance))
                    assert [each[label] for each in found] == [as_grafana_sends(f"${variable['name']}", instance)]
            for name in {name for rule in RULES for name in re.findall(r"plantgate_\w+", rule["expr"])}:
                assert await ask(name), f"a rule uses {name}, which the gateway does not serve"
