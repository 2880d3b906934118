"""The way to one server: discover, check who it is, log in, and leave no session behind."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asyncua import ua
from asyncua.ua.object_ids import ObjectIds
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import Encoding

from plantgate import __version__
from plantgate.opcua.channel import Channel, RequestRefusedError, SilenceError
from plantgate.opcua.credentials import Credentials
from plantgate.opcua.endpoints import POLICIES, choose, choose_token, discover, policy_name, server_chain, session_url
from plantgate.opcua.identity import Identity, load_identity
from plantgate.opcua.login_guard import LoginGuard
from plantgate.opcua.session import PlantSession
from plantgate.opcua.trust import TrustList, check_application_uri, check_dates
from plantgate.runtime.ports import LinkError
from plantgate_common.simulator_identity import SIMULATOR_URI

SESSION_TIMEOUT_S = 10  # short, so that the session of a killed gateway is soon free. An idle one is kept alive.
RESUME_TRIES = 2  # a server may answer an unknown session by hanging up, and must not be asked for ever

Offer = ua.EndpointDescription


@dataclass
class _Ticket:
    """What it takes to get back into a session from another channel."""

    token: ua.NodeId
    nonce: bytes | None
    server_certificate: bytes | None
    offers: list[Offer]  # as listed over the secure channel, unlike those of the discovery
    server_started: object = None  # its StartTime, where the token alone does not tell one run from the next
    tries: int = 0


class Connection:
    def __init__(
        self, endpoint: str, security: str, timeout_s: float, state_dir: Path, *, rehearsal: bool = False
    ) -> None:
        self._rehearsal = rehearsal
        self.expiry: dict[str, float] = {}  # of each certificate seen so far, in Unix time
        self._endpoint, self._security, self._timeout_s, self._state_dir = endpoint, security, timeout_s, state_dir
        self._session: PlantSession | None = None
        self._ticket: _Ticket | None = None  # of the session that the server may still hold
        self._offer: Offer | None = None  # the last that worked, which saves a reconnection its discovery
        self._guard = LoginGuard()

    async def open(self, login: Credentials) -> PlantSession:
        """A new session in place of any earlier one. Raises `LinkError`, or `ProblemError` for a bad file."""
        await self.drop()
        self._guard.admit(login)
        try:
            return await self._open(login)
        except RequestRefusedError as error:
            if error.refuses_login and login.password:
                raise self._guard.refused(error) from None
            raise

    async def _open(self, login: Credentials) -> PlantSession:
        identity = await self._own_certificates(login)
        known, self._offer = self._offer, None
        if known:
            try:
                return await self._open_at(known, login, identity)
            except SilenceError as error:
                self._offer = None if error.greeted else known
                raise
            except LinkError as error:  # the server may have a new certificate, or other offers
                if isinstance(error, RequestRefusedError) and error.refuses_login:
                    raise
        offer = self._choose(await discover(self._endpoint, self._timeout_s), login)
        return await self._open_at(offer, login, identity)

    async def _open_at(self, offer: Offer, login: Credentials, identity: Identity | None) -> PlantSession:
        login_works = False
        if (old := self._ticket) and (login.password or self._is_a_mere_count(old)):
            login_works = await self._probe(await self._channel_to(offer, login, identity), login, offer, old)
        channel = await self._channel_to(offer, login, identity)
        await channel.open()
        try:
            follows_on = await self._end_old_session(channel, login, offer, login_works=login_works)
            self._ticket = ticket = await self._create_session(channel)
            await self._log_in(channel, login, offer, ticket)
            self._session = session = PlantSession(channel, follows_on=follows_on)
            await session.start()
        except RequestRefusedError:
            if await _end_session(channel):
                self._ticket = None
            await self.drop()
            raise
        except BaseException:
            channel.drop()
            await self.drop()
            raise
        self._offer = None if self._rehearsal else offer  # a rehearsal asks who is there before anything else
        return session

    def set_timeout(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        if self._session:
            self._session.channel.set_timeout(timeout_s)

    async def close(self) -> None:
        try:
            if self._session and await _end_session(self._session.channel):
                self._ticket = None
        finally:
            await self.drop()

    async def drop(self) -> None:
        """Leave the session on the server, for the next `open` to end."""
        session, self._session = self._session, None
        if session:
            await session.drop()

    def _choose(self, offers: list[Offer], login: Credentials) -> Offer:
        """A port on this machine can lead to a real plant too, through a tunnel or a local server."""
        if self._rehearsal and {offer.Server.ApplicationUri for offer in offers} != {SIMULATOR_URI}:
            cause = f"the server at {self._endpoint} is not plantgate's simulator, so a rehearsal will not use it"
            raise LinkError(cause, "Give --rehearse the port that `plantgate sim` printed.")
        return choose(offers, self._security, login)

    async def _own_certificates(self, login: Credentials) -> Identity | None:
        if login.certificate:
            self.expiry["user"] = login.certificate.not_valid_after_utc.timestamp()
            check_dates(login.certificate, "the user certificate", "Have a new one issued.")
        if self._security == "none":
            return None
        identity = await asyncio.to_thread(load_identity, self._state_dir)
        self.expiry["client"] = identity.certificate.not_valid_after_utc.timestamp()
        remedy = "Run `plantgate cert make --renew`, and trust the new one on the server."
        check_dates(identity.certificate, "this gateway's certificate", remedy)
        return identity

    async def _channel_to(self, offer: Offer, login: Credentials, identity: Identity | None) -> Channel:
        server = security = None
        if identity or login.user or login.certificate:  # a password is encrypted for the server's key, so whose is it?
            server, *issuers = server_chain(offer.ServerCertificate)
            self.expiry["server"] = server.not_valid_after_utc.timestamp()
            due = await asyncio.to_thread(TrustList(self._state_dir).check, self._endpoint, [server, *issuers])
            self.expiry.pop("revocation_list", None)
            self.expiry |= {"revocation_list": due.timestamp()} if due else {}
            check_application_uri(server, offer.Server.ApplicationUri)
            key = server.public_key()
            if not isinstance(key, RSAPublicKey) or key.key_size < 2048:
                raise LinkError("the server's key is not RSA of 2048 bits or more", "Make a new one on the server.")
        if identity:
            policy = POLICIES[policy_name(offer.SecurityPolicyUri)]
            security = policy(server, identity.certificate, identity.key, offer.SecurityMode, None, identity.issuers)
        channel = Channel(session_url(self._endpoint, offer), self._timeout_s, security)
        client = channel.client
        client.name = client.description = f"plantgate {__version__}"
        client.product_uri = "urn:plantgate"
        client.application_uri = identity.uri if identity else "urn:plantgate:client"
        client.session_timeout = int(1000 * max(SESSION_TIMEOUT_S, 3 * self._timeout_s))
        client.user_private_key = login.key
        client.user_certificate_chain = list(login.issuers)
        # asyncua refuses a session from any other certificate than this one.
        client.security_policy.peer_certificate = server.public_bytes(Encoding.DER) if server else None
        return channel

    async def _end_old_session(self, channel: Channel, login: Credentials, offer: Offer, *, login_works: bool) -> bool:
        """Move it to this channel and close it. That frees its place, and voids any write still on its way.

        True if the server still had it.
        """
        ticket, client = self._ticket, channel.client
        trusted = client.security_policy.peer_certificate
        if ticket is None or ticket.tries == RESUME_TRIES or (trusted and trusted != ticket.server_certificate):
            return False
        ticket.tries += 1
        ended = False
        client.uaclient.session.restore_authentication_token(ticket.token)
        client._server_nonce = ticket.nonce  # type: ignore[assignment]
        try:
            await self._activate(channel, login, offer, ticket)
            await channel.call(lambda: client.uaclient.close_session(True))
            ended = True
        except RequestRefusedError as error:
            # Otherwise it has expired, the server will not move it, or an unanswered try has used up its nonce.
            if error.refuses_login and login.password and not login_works and ticket.tries == 1:
                raise
        self._ticket = None
        client.uaclient.session.reset_authentication_token()
        return ended and (login_works or not self._is_a_mere_count(ticket))

    def _is_a_mere_count(self, ticket: _Ticket) -> bool:
        """Some servers count their tokens from the start. After a restart, ours may then open another's session."""
        return self._security == "none" and isinstance(ticket.token.Identifier, int)

    async def _probe(self, channel: Channel, login: Credentials, offer: Offer, old: _Ticket) -> bool:
        """Log in to a session of its own, and forget the old one if the server has restarted. True if it got in.

        Only here does a refusal surely mean a wrong password: the old session can be refused for other reasons.
        """
        await channel.open()
        try:
            probe = await self._create_session(channel)
            await self._log_in(channel, login, offer, probe)
            if probe.server_started != old.server_started or probe.token == old.token:
                self._ticket = None
            await _end_session(channel)
        except RequestRefusedError as error:  # as when it has no session free, because it still holds the old one
            await _end_session(channel)
            if error.refuses_login:
                raise
            return False
        finally:
            channel.drop()
        return True

    @staticmethod
    async def _create_session(channel: Channel) -> _Ticket:
        created = await channel.call(channel.client.create_session)
        certificate = channel.client.security_policy.peer_certificate
        return _Ticket(created.AuthenticationToken, created.ServerNonce, certificate, created.ServerEndpoints)

    async def _log_in(self, channel: Channel, login: Credentials, offer: Offer, ticket: _Ticket) -> None:
        confirmed = self._choose(ticket.offers, login)
        if confirmed.SecurityPolicyUri != offer.SecurityPolicyUri:
            best = policy_name(confirmed.SecurityPolicyUri)
            cause = f"the server offers {best}, but that was missing from the list it gave before the link was secured"
            raise LinkError(cause, f'Look for a device in between that alters it, or set security = "{best}".')
        await self._activate(channel, login, confirmed, ticket)
        if self._is_a_mere_count(ticket):
            start_time = channel.client.get_node(ObjectIds.Server_ServerStatus_StartTime)
            with suppress(RequestRefusedError):
                ticket.server_started = await channel.call(start_time.read_value)

    async def _activate(self, channel: Channel, login: Credentials, offer: Offer, ticket: _Ticket) -> None:
        client = channel.client
        client._policy_ids = [choose_token(offer, login)]  # or asyncua takes the first listed, even one in clear
        with self._guard.sending(channel, login):
            result = await channel.call(lambda: client.activate_session(login.user, login.password, login.certificate))
        ticket.nonce = result.ServerNonce


async def _end_session(channel: Channel) -> bool:
    """Close the session and its channel. True if the server is known to have let the session go."""
    services, ended = channel.client.uaclient, False
    try:
        with suppress(LinkError):
            await channel.call(lambda: services.close_session(True))
            ended = bool(services.protocol and not services.protocol.is_closed)  # or asyncua only pretended
        await channel.close()
    finally:
        channel.drop()
    return ended
