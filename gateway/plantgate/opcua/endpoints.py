"""What a server offers, and the choice among it. Nothing here ever settles for less than was asked."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from asyncua import ua
from asyncua.crypto import security_policies
from cryptography import x509

from plantgate.opcua.channel import Channel, SilenceError
from plantgate.opcua.credentials import NOT_STRICT_DER, Credentials, parse_certificates
from plantgate.runtime.ports import LinkError
from plantgate.text import printable
from plantgate_common.problems import BadValueError

POLICIES: dict[str, Callable[..., security_policies.SecurityPolicy]] = {  # strongest first
    "Aes256_Sha256_RsaPss": security_policies.SecurityPolicyAes256Sha256RsaPss,
    "Basic256Sha256": security_policies.SecurityPolicyBasic256Sha256,
    "Aes128_Sha256_RsaOaep": security_policies.SecurityPolicyAes128Sha256RsaOaep,
}
_LOGINS = {
    ua.UserTokenType.Anonymous: "anonymous",
    ua.UserTokenType.UserName: "user name",
    ua.UserTokenType.Certificate: "user certificate",
    ua.UserTokenType.IssuedToken: "issued token",
}
_DISCOVERY = "/discovery"  # the only path at which older Eclipse Milo servers, such as Ignition's, list their offers


async def discover(endpoint: str, timeout_s: float) -> list[ua.EndpointDescription]:
    """Nobody vouches for this list. Offers at the configured path come first, and those for discovery last."""
    try:
        offers = await _offers_at(endpoint, timeout_s)
    except LinkError as error:
        if endpoint.endswith(_DISCOVERY) or (isinstance(error, SilenceError) and not error.hung_up):
            raise
        try:
            offers = await _offers_at(endpoint.rstrip("/") + _DISCOVERY, timeout_s)
        except LinkError:
            raise error from None
    return sorted(
        offers, key=lambda o: (_path(o.EndpointUrl).endswith(_DISCOVERY), session_url(endpoint, o) != endpoint)
    )


def session_url(endpoint: str, offer: ua.EndpointDescription) -> str:
    """The offered path, at the configured host and port: servers often name a host that only they know."""
    configured, offered = _path(endpoint), _path(offer.EndpointUrl)
    if offered.rstrip("/") == configured.rstrip("/") or not (offered.strip("/") or configured.endswith(_DISCOVERY)):
        return endpoint
    return endpoint.removesuffix(configured) + printable(offered)


def _path(url: str | None) -> str:
    return "".join((url or "").partition("://")[2].partition("/")[1:])


async def _offers_at(endpoint: str, timeout_s: float) -> list[ua.EndpointDescription]:
    channel = Channel(endpoint, timeout_s)
    await channel.open()
    try:
        offers = await channel.call(channel.client.get_endpoints)
        await channel.close()
    finally:
        channel.drop()
    return [offer for offer in offers or () if (offer.EndpointUrl or "").startswith("opc.tcp")]


def policy_name(uri: str | None) -> str:
    return printable((uri or "").rpartition("#")[2])


def mode_name(offer: ua.EndpointDescription) -> str:
    return str(offer.SecurityMode.name).rstrip("_")


def login_names(offer: ua.EndpointDescription) -> list[str]:
    return list(dict.fromkeys(_LOGINS[token.TokenType] for token in offer.UserIdentityTokens or ()))


def choose(
    offers: Sequence[ua.EndpointDescription], security: str, login: Credentials | None = None
) -> ua.EndpointDescription:
    """The strongest offer that takes the login, if one is given."""
    if security == "none":
        wanted, mode = ["None"], "None"
        remedy = 'Leave out security = "none", to sign and encrypt.'
    else:
        wanted, mode = list(POLICIES) if security == "best" else [security], "SignAndEncrypt"
        remedy = 'Enable it on the server. On a lab rig, security = "none" does without.'
    fitting = [o for name in wanted for o in offers if (policy_name(o.SecurityPolicyUri), mode_name(o)) == (name, mode)]
    for offer in fitting:
        with suppress(LinkError):
            if login is None or choose_token(offer, login):
                return offer
    if fitting and login:
        choose_token(fitting[0], login)  # raises, with what the strongest accepts
    offered = ", ".join(sorted({f"{policy_name(o.SecurityPolicyUri)}/{mode_name(o)}" for o in offers})) or "nothing"
    asked = "an unsecured endpoint" if security == "none" else f"{' or '.join(wanted)} with {mode}"
    raise LinkError(f"the server does not offer {asked} (it offers {offered})", remedy)


def choose_token(offer: ua.EndpointDescription, login: Credentials) -> ua.UserTokenPolicy:
    """How to present the login. On an unsecured channel, only a way that protects it by itself will do."""
    types = ua.UserTokenType
    kind = types.Certificate if login.certificate else types.UserName if login.user else types.Anonymous
    tokens: list[ua.UserTokenPolicy] = [token for token in offer.UserIdentityTokens or () if token.TokenType == kind]
    if not tokens:
        accepted = ", ".join(login_names(offer)) or "none"
        cause = f"the server accepts no {_LOGINS[kind]} login here (it accepts: {accepted})"
        raise LinkError(cause, "Give a user and a password, or a user certificate and its key, as the server asks.")
    for name in POLICIES:
        for token in tokens:
            if policy_name(token.SecurityPolicyUri or offer.SecurityPolicyUri) == name:
                return token
    if kind == types.Anonymous or offer.SecurityMode == ua.MessageSecurityMode.SignAndEncrypt:
        return tokens[0]
    cause = "the login was not sent, as the server would have it in clear or weakly protected"
    raise LinkError(cause, 'Leave out security = "none", to sign and encrypt.')


def server_chain(certificates: bytes | None) -> list[x509.Certificate]:
    try:
        return parse_certificates(certificates or b"")
    except BadValueError as error:
        if error.cause == NOT_STRICT_DER:
            raise LinkError(f"the server's certificate {error.cause}", error.remedy) from None
        raise LinkError("the server shows no valid certificate", "Make a new one on the server.") from None
