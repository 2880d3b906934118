"""Work the switches of a simulator that runs in another process."""

import asyncio
from pathlib import Path

from asyncua import ua
from asyncua.client.client import Client
from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256
from asyncua.crypto.uacrypto import CertProperties
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.uaerrors._base import UaError, UaStatusCodeError

from plantgate_common.simulator_identity import SIMULATOR_URI
from plantgate_sim.options import NAMESPACE, SimulatorError
from plantgate_sim.security import CERTIFICATE_FILE, KEY_FILE

DEADLINE_S = 15.0

_REMEDIES = {
    "BadNodeIdUnknown": "Check the name of the unit, such as P101, or of a value that `plantgate sim` offered.",
    "BadOutOfRange": "Give a value in its range.",
    "BadTooManySessions": "Close another client, or wait for a lost session to time out.",
}


async def set_switch(endpoint: str, tag: str, value: float | bool, secure_folder: Path | None = None) -> None:
    """Write one `Sim.` tag. A secured simulator admits whoever can read the key in its own folder."""
    client = Client(endpoint)
    client.application_uri = SIMULATOR_URI
    client.session_timeout = 10_000
    try:
        async with asyncio.timeout(DEADLINE_S):
            await _prepare(client, endpoint, secure_folder)
            async with client:
                node = client.get_node(f"ns={await client.get_namespace_index(NAMESPACE)};s={tag}")
                data_type = ua.VariantType.Boolean if isinstance(value, bool) else ua.VariantType.Float
                await node.write_attribute(AttributeIds.Value, ua.DataValue(ua.Variant(value, data_type)))
    except UaStatusCodeError as error:
        status = ua.StatusCode(error.code).name
        remedy = _REMEDIES.get(status, "Read the simulator's log.")
        raise SimulatorError(f"the simulator did not set {tag} ({status})", remedy) from None
    except (OSError, UaError):
        raise SimulatorError(
            f"no simulator answers at {endpoint}", "Start one with `plantgate sim`, or give its --port."
        ) from None


async def _prepare(client: Client, endpoint: str, secure_folder: Path | None) -> None:
    offers = await client.connect_and_get_server_endpoints()
    if not offers or offers[0].Server.ApplicationUri != SIMULATOR_URI:
        raise SimulatorError(f"the server at {endpoint} is not the simulator", "Check --host and --port.")
    if offers[0].SecurityMode == ua.MessageSecurityMode.None_ and secure_folder is None:
        return
    if secure_folder is None:
        raise SimulatorError("this simulator is secured", "Add --secure with the folder that it was started with.")
    certificate, key = _read_identity(secure_folder)
    if offers[0].ServerCertificate != certificate:
        raise SimulatorError(f"this simulator was not started with --secure {secure_folder}", "Check the folder.")
    own = CertProperties(certificate, "der")
    await client.set_security(SecurityPolicyBasic256Sha256, own, CertProperties(key, "pem"), server_certificate=own)
    await client.load_client_certificate(certificate, "der")
    await client.load_private_key(key, extension="pem")


def _read_identity(folder: Path) -> tuple[bytes, bytes]:
    try:
        return (folder / CERTIFICATE_FILE).read_bytes(), (folder / KEY_FILE).read_bytes()
    except OSError as error:
        raise SimulatorError(
            f"cannot read {error.filename} ({error.strerror})", "Give the simulator's own folder, as its own user."
        ) from None
