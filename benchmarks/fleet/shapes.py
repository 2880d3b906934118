"""The same loops in other arrangements: each with a policy of its own, or spread over many plants."""

import tomllib
from statistics import median

import numpy as np
import tomli_w

from fleet.bench_site import SCRAPE_S, Fleet, fleet
from plantgate_policies.loading import load_policy
from plantgate_policies.table_file import write_table
from support.policies import copy_policy, edit_manifest


class OwnPolicies(Fleet):
    """No two tables are equal, as when each has been refined on its own pump."""

    def __init__(self, folder, peer, loops):
        super().__init__(folder, peer, loops)
        shared, chance = folder / "policies/pump", np.random.default_rng(0)
        edit_manifest(shared, r"^known_answers = .*\n", "")
        q = load_policy(shared).rule.q
        for number in range(101, 101 + loops):
            own = copy_policy(folder / f"policies/pump{number}", shared)
            (own / "q.txt").write_bytes(write_table(q * chance.uniform(0.999, 1.001, q.shape)))
        self.site.write_text(self.site.read_text().replace('"policies/pump"', '"policies/pump{n}"'))


class ManyPlants(Fleet):
    """The loops in equal shares. Each plant has its own connection and session, to the one server."""

    def __init__(self, folder, peer, loops, plants):
        super().__init__(folder, peer, loops)
        site = tomllib.loads(self.site.read_text())
        site["plants"] = {f"plant{number}": site["plants"]["plant"] for number in range(plants)}
        site["loops"]["pump{n}"]["each"]["p"] = [at % plants for at in range(loops)]
        site["loops"]["pump{n}"]["plant"] = "plant{p}"
        self.site.write_text(tomli_w.dumps(site))


def policies(folder, loops="200", rounds="3"):
    with fleet(folder / "shared", int(loops)) as shared:
        own = OwnPolicies(folder / "own", shared.peer, int(loops))
        runs = [(_run(shared), _run(own)) for _ in range(int(rounds))]
    one, each = map(_summary, zip(*runs, strict=True))
    ratio = round(each["cpu_ms"][0] / one["cpu_ms"][0], 2)
    return {"loops": int(loops), "own_vs_shared": ratio, "shared": one, "own": each}


def plants(folder, count="100", rounds="3"):
    with fleet(folder, int(count), ManyPlants, plants=int(count)) as site:
        return {"plants": int(count), **_summary([_run(site) for _ in range(int(rounds))])}


def _run(site):
    with site.in_auto() as gateway:
        cpu, moves, _ = gateway.watch(3 * SCRAPE_S)
        return cpu, moves, gateway.scrape()["missed"]


def _summary(runs):
    cpu, moves, missed = zip(*runs, strict=True)
    return {
        "cpu_ms": [round(1000 * f(cpu), 1) for f in (median, min, max)],
        "moves_per_loop_per_s": round(median(moves), 3),
        "missed_scans": int(sum(missed)),
    }
