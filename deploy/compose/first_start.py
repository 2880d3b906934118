"""Commission the stack of compose.yaml: passwords, both certificates, and each side's trust in the other.

On a real plant, people do this, with `plantgate cert` and the server's own tools. Running it again changes no secret.
"""

import argparse
import secrets
import tomllib
from pathlib import Path

from cryptography import x509

from plantgate.config.site import Site
from plantgate.opcua.identity import certificate_path, load_identity
from plantgate.opcua.state_files import save
from plantgate.opcua.trust import TrustList
from plantgate.storage.accounts.store import AccountStore
from plantgate_sim.options import Security
from plantgate_sim.security import Doorkeeper

USER, SCRAPER = "engineer", "compose-prometheus"


def kept_secret(path: Path) -> str:
    if not path.exists():
        save(path, secrets.token_urlsafe(18).encode())
    return path.read_text(encoding="utf-8")


def introduce(site: Site, sim: Path) -> None:
    """The certificates go through the volumes, so neither side has to trust what the network first shows it."""
    (plant,) = site.plants.values()
    state_dir = Path(site.service.state_dir)
    save(Path(str(plant.password_file)), kept_secret(sim / "password").encode())
    TrustList(state_dir).pin(plant.endpoint, x509.load_der_x509_certificate(Doorkeeper(Security(sim)).certificate))
    load_identity(state_dir)
    save(sim / "trusted" / "gateway.der", certificate_path(state_dir).read_bytes())


def logins(site: Site, folder: Path, token: Path) -> str:
    accounts = AccountStore(Path(site.service.state_dir))
    password = kept_secret(folder / "console-password")
    if not accounts.path.exists():  # and never again, so that a user who was removed stays so
        accounts.add_user(USER, "engineer", password)
        token.unlink(missing_ok=True)
    if not token.exists():
        if any(account.name == SCRAPER for account in accounts.read().tokens):
            accounts.revoke_token(SCRAPER)
        save(token, accounts.add_token(SCRAPER, "viewer").encode())
    token.chmod(0o640)
    grafana = kept_secret(folder / "grafana-password")
    (folder / "grafana-password").chmod(0o640)
    return (
        f"Console     http://127.0.0.1:8080  {USER}  {password}\n"
        f"Grafana     http://127.0.0.1:3000  admin     {grafana}\n"
        "Prometheus  http://127.0.0.1:9090"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path)
    parser.add_argument("--sim", type=Path, required=True, help="the simulator's --secure folder")
    parser.add_argument("--logins", type=Path, required=True, help="where to keep the first passwords")
    parser.add_argument("--scrape", type=Path, required=True, help="where to keep the token for Prometheus")
    parser.add_argument("--show-logins", action="store_true")
    arguments = parser.parse_args()
    site = Site.model_validate(tomllib.loads(arguments.site.read_text(encoding="utf-8-sig")))
    introduce(site, arguments.sim)
    shown = logins(site, arguments.logins, arguments.scrape / "token")
    print(shown if arguments.show_logins else "Ready. For the passwords: docker compose run --rm setup --show-logins")


if __name__ == "__main__":
    main()
