"""A person's look at a server, before any loop runs on it. Nothing here writes to the server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from asyncua import ua
from cryptography import x509

from plantgate.config.nodes import Node
from plantgate.config.site import PlantSpec
from plantgate.opcua.browse import Tree, browse
from plantgate.opcua.connection import Connection
from plantgate.opcua.credentials import Credentials
from plantgate.opcua.endpoints import POLICIES, choose, discover, mode_name, policy_name, server_chain
from plantgate.opcua.trust import TrustList
from plantgate.runtime.ports import LinkError
from plantgate_common.problems import Problem, ProblemError

Offers = Sequence[ua.EndpointDescription]


@dataclass(frozen=True)
class Visit:
    spec: PlantSpec
    state_dir: Path

    async def offers(self) -> Offers:
        with _as_problem():
            return await discover(self.spec.endpoint, self.spec.timeout_s)

    async def certificates(self) -> list[x509.Certificate]:
        """The server's own first: the one that a link with this plant's settings would be shown."""
        offers = await self.offers()
        if not any(offer.ServerCertificate for offer in offers):
            raise ProblemError(Problem("", "", "the server has no certificate", "Switch security on in the server."))
        with _as_problem():
            shown = self.spec.security if can_encrypt(offers) else "none"
            return server_chain(choose(offers, shown).ServerCertificate)

    def distrust(self, chain: list[x509.Certificate]) -> LinkError | None:
        """Why a link would refuse this certificate."""
        try:
            TrustList(self.state_dir).check(self.spec.endpoint, chain)
        except LinkError as error:
            return error
        return None

    async def browse(self, login: Credentials, start: Node | None, find: str, max_nodes: int) -> Tree:
        link = Connection(self.spec.endpoint, self.spec.security, self.spec.timeout_s, self.state_dir)
        with _as_problem():
            try:
                return await browse(await link.open(login), start, find, max_nodes)
            finally:
                await link.close()


def can_encrypt(offers: Offers) -> bool:
    return any(policy_name(o.SecurityPolicyUri) in POLICIES and mode_name(o) == "SignAndEncrypt" for o in offers)


def can_do_without(offers: Offers) -> bool:
    return any(mode_name(offer) == "None" for offer in offers)


@contextmanager
def _as_problem() -> Iterator[None]:
    try:
        yield
    except LinkError as error:
        raise ProblemError(Problem("", "", error.cause, error.remedy)) from None
