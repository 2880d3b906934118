"""`plantgate sim`: run the simulator, and work its switches from another terminal."""

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plantgate.cli.arguments import BlockName, site_file
from plantgate_common.problems import Problem, ProblemError
from plantgate_sim.blocks.kinds import BlockKind, block_kind
from plantgate_sim.dcs import Fallback
from plantgate_sim.faults import Fault
from plantgate_sim.options import MAX_GAIN, MIN_GAIN, Options, Security, SimulatorError

if TYPE_CHECKING:
    from plantgate_sim.server import Simulator

PASSWORD_VARIABLE = "PLANTGATE_SIM_PASSWORD"
LOOPBACK, OPC_UA_PORT = "127.0.0.1", 4840
_PLANT_HELP = "A bundled plant, such as pump or reactor. With --site, also a model file, module:callable or an .fmu."
# What the site file settles, or what belongs to a bundled plant's own server.
_NOT_WITH_A_SITE = ("pumps", "start_speed_hz", "handshake", "block", "commit", "shift_namespace", "secure")

commands = typer.Typer()
sim = typer.Typer()
commands.add_typer(sim, name="sim")


def _flag(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, **settings)


Host = Annotated[str, _flag("The simulator's address.")]
Port = Annotated[int, _flag("The simulator's port.", min=0, max=65535)]
Unit = Annotated[str | None, _flag("One unit, such as P102. Left out: all of them.")]
Off = Annotated[bool, _flag("Switch it off.", "--off")]
SecureFolder = Annotated[Path | None, _flag("The folder that a secured simulator was started with.")]


@sim.callback(invoke_without_command=True)
def serve(
    context: typer.Context,
    host: Annotated[str, _flag("The address to listen on. In a container, 0.0.0.0.")] = LOOPBACK,
    port: Annotated[int, _flag("0 takes any free port.")] = OPC_UA_PORT,
    plant: Annotated[str, _flag(_PLANT_HELP)] = Options.plant,
    site: Annotated[Path | None, _flag("Serve this site's own nodes and handshake, for a rehearsal.")] = None,
    loop: Annotated[str | None, _flag("Which of its loops, if it has several.")] = None,
    pumps: Annotated[int, _flag("How many: P101, P102 and so on.")] = Options.pumps,
    noise: Annotated[bool, _flag("Sensor noise.")] = Options.noise,
    seed: Annotated[int, _flag("The seed of the noise.")] = Options.seed,
    time_scale: Annotated[float, _flag("Run the process this many times faster.")] = Options.time_scale,
    start_speed_hz: Annotated[float | None, _flag("The pump's first speed. Left out: 40.")] = None,
    gain: Annotated[float, _flag("Scales the effect of the outputs.")] = Options.gain,
    gain_drift_per_h: Annotated[float, _flag("Added to the gain each process hour.")] = Options.gain_drift_per_h,
    handshake: Annotated[bool, _flag("Without one, always follow the remote setpoint.")] = Options.handshake,
    block: BlockName = BlockKind.PLANTGATE.value,
    auto_return: Annotated[bool, _flag("Return to remote after a shed, unasked.", "--auto-return")] = False,
    watchdog_s: Annotated[float | None, _flag("Shed once the heartbeat stands this long.")] = Options.watchdog_s,
    watchdog: Annotated[bool, _flag("Without one, a dead gateway keeps the loop.")] = True,
    fallback: Annotated[Fallback, _flag("After a hand-back or a shed.", case_sensitive=False)] = Fallback.HOLD,
    commit: Annotated[bool, _flag("Take the setpoints only when the commit tag changes.", "--commit")] = False,
    readback_delay_s: Annotated[float, _flag("Show the working setpoint this late.")] = Options.readback_delay_s,
    readback_step: Annotated[float, _flag("Show it rounded to this step.")] = Options.readback_step,
    refuse_timestamps: Annotated[bool, _flag("Refuse writes with a timestamp.", "--refuse-timestamps")] = False,
    max_operations: Annotated[int, _flag("Nodes in one read, write or browse.")] = Options.max_operations,
    max_sessions: Annotated[int, _flag("Sessions at once, lost ones included.")] = Options.max_sessions,
    channel_lifetime_s: Annotated[float, _flag("The longest channel lifetime.")] = Options.channel_lifetime_s,
    shift_namespace: Annotated[bool, _flag("Move the tags, and leave a decoy.", "--shift-namespace")] = False,
    secure: Annotated[Path | None, _flag("Encrypt, and keep certificates in this folder.")] = None,
    trust: Annotated[Path | None, _flag("Clients' certificates. Left out: trusted/ in that folder.")] = None,
    user: Annotated[str | None, _flag(f"Admit this user, with the password in {PASSWORD_VARIABLE}.")] = None,
    password_file: Annotated[Path | None, _flag("Read the password from this file's first line.")] = None,
    hostname: Annotated[list[str] | None, _flag("A further name for a new certificate. Repeatable.")] = None,
) -> None:
    """Run a simulated plant and its DCS as an OPC UA server."""
    if context.invoked_subcommand:
        _refuse_misplaced_flags(context)
        return
    from plantgate_sim.plants import TWINS

    if not site and (loop or (plant.lower() not in TWINS and (":" in plant or Path(plant).exists()))):
        raise SimulatorError("only a site file can say which nodes to serve", "Add --site SITE.")
    security = None
    if secure:
        security = Security(secure, user, _password(user, password_file), trust, tuple(hostname or ()))
    elif trust or user or password_file or hostname:
        raise SimulatorError("an unsecured simulator checks no users or certificates", "Add --secure FOLDER.")
    options = Options(
        host=host,
        port=port,
        plant=Options.plant if site else plant.lower(),
        pumps=pumps,
        noise=noise,
        seed=seed,
        time_scale=time_scale,
        start_speed_hz=start_speed_hz,
        gain=gain,
        gain_drift_per_h=gain_drift_per_h,
        handshake=handshake,
        block=block_kind(block),
        auto_return=auto_return,
        watchdog_s=watchdog_s if watchdog else None,
        fallback=fallback,
        commit=commit,
        readback_delay_s=readback_delay_s,
        readback_step=readback_step,
        refuse_timestamps=refuse_timestamps,
        max_operations=max_operations,
        max_sessions=max_sessions,
        channel_lifetime_s=channel_lifetime_s,
        shift_namespace=shift_namespace,
        security=security,
    )
    if site:
        _rehearse(site_file(site), loop, plant, options, _given_flags(context))
    else:
        from plantgate_sim.server import Simulator

        _serve(Simulator(options), options.plant)


@sim.command()
def steps(
    plant: Annotated[str, typer.Argument(help="A bundled plant, such as reactor.")],
    seed: Annotated[int, _flag("The seed of the steps and the noise.", min=0)] = 0,
) -> None:
    """Print a step test of a simulated plant, as a historian would export it."""
    from plantgate_sim.step_test import PLANS, step_test

    if plant.lower() not in PLANS:
        raise ProblemError(Problem("", "", f"there is no step test of {plant!r}", f"Choose from {', '.join(PLANS)}."))
    print(*step_test(plant.lower(), seed), sep="\n")


@sim.command()
def fault(
    name: Annotated[Fault, typer.Argument(case_sensitive=False, metavar="NAME", help=", ".join(Fault))],
    off: Off = False,
    unit: Unit = None,
    host: Host = LOOPBACK,
    port: Port = OPC_UA_PORT,
    secure: SecureFolder = None,
) -> None:
    """Switch a fault on, or off, in a running simulator."""
    _switch(f"Fault.{name}", not off, unit, host, port, secure)


@sim.command()
def permit(
    off: Off = False, unit: Unit = None, host: Host = LOOPBACK, port: Port = OPC_UA_PORT, secure: SecureFolder = None
) -> None:
    """Switch the operator's permit on, or off, in a running simulator."""
    _switch("Permit", not off, unit, host, port, secure)


@sim.command()
def remote(
    off: Off = False, unit: Unit = None, host: Host = LOOPBACK, port: Port = OPC_UA_PORT, secure: SecureFolder = None
) -> None:
    """Switch the block to its remote setpoint, or back, as an operator would."""
    _switch("Remote", not off, unit, host, port, secure)


@sim.command("gain")
def change_gain(
    value: Annotated[float, typer.Argument(min=MIN_GAIN, max=MAX_GAIN, help="1 is the model as identified.")],
    unit: Unit = None,
    host: Host = LOOPBACK,
    port: Port = OPC_UA_PORT,
    secure: SecureFolder = None,
) -> None:
    """Change the plant's gain in a running simulator."""
    _switch("Gain", value, unit, host, port, secure)


@sim.command("set", context_settings={"ignore_unknown_options": True})  # a negative value is no flag
def set_value(
    name: Annotated[str, typer.Argument(help="One of those that `plantgate sim` printed.")],
    value: Annotated[float, typer.Argument(help="In plant units.")],
    host: Host = LOOPBACK,
    port: Port = OPC_UA_PORT,
    secure: SecureFolder = None,
) -> None:
    """Change a load or a target in a running simulator."""
    if not abs(value) < 1e38:
        raise SimulatorError(f"{name} cannot be {value:g}", "Give a number that a Float can hold.")
    _switch(f"Set.{name}", value, None, host, port, secure)


def _given_flags(context: typer.Context) -> list[str]:
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]


def _refuse_misplaced_flags(context: typer.Context) -> None:
    """Ignored, the port in `sim --port 4841 fault ...` would send the fault to another simulator."""
    for name in _given_flags(context):
        cause = f"--{name.replace('_', '-')} has no effect before `{context.invoked_subcommand}`"
        raise ProblemError(Problem("", "", cause, f"Put flags after it: {context.invoked_subcommand} --help."))


def _password(user: str | None, file: Path | None) -> str | None:
    try:
        password = file.read_text(encoding="utf-8-sig").partition("\n")[0] if file else None
    except (OSError, UnicodeDecodeError):
        raise ProblemError(Problem(str(file), "", "cannot be read as UTF-8 text", "Check the path.")) from None
    if user and not file:
        password = os.environ.get(PASSWORD_VARIABLE)
    if user and not password:
        raise SimulatorError("the user has no password", f"Set {PASSWORD_VARIABLE}, or give --password-file.")
    return password


def _rehearse(site: Path, loop: str | None, plant: str, options: Options, given: list[str]) -> None:
    from plantgate.config.rehearsal import rehearsal_state_dir
    from plantgate.design.twins.binding import bind, read_loop
    from plantgate.design.twins.loading import open_twin
    from plantgate.design.twins.serving import STEPS_IN_AN_INTERVAL, dcs_options, site_simulator
    from plantgate.service.site_file import load_draft

    if "plant" not in given:
        raise SimulatorError("nothing says what to simulate", f"Add --plant: {_PLANT_HELP}")
    if options.host not in (LOOPBACK, "localhost"):
        raise SimulatorError(f"a site's own nodes are served on {LOOPBACK} only", "Leave out --host.")
    for name in set(_NOT_WITH_A_SITE).intersection(given):
        raise SimulatorError(f"--{name.replace('_', '-')} does not go with --site", "Leave it out.")
    chosen = read_loop(site, loop)
    binding = bind(open_twin(plant), chosen, chosen.spec.interval_s / STEPS_IN_AN_INTERVAL)
    settled = dcs_options(chosen.spec)
    if {"watchdog", "watchdog_s"}.intersection(given):  # to see the drill fail
        settled.pop("watchdog_s", None)
    options = replace(options, host=LOOPBACK, **settled)
    simulator = site_simulator(binding, load_draft(site).site.plants[chosen.spec.plant], options)
    path, flag = _quoted(site), f" --loop {loop}" if loop else ""

    def advice(port: int) -> list[str]:
        return [
            *(f"Note: {note}" for note in binding.notes),
            "To rehearse, with no change to the site file:",
            f"  plantgate check {path} --rehearse {port}{flag}",
            f"  plantgate drill {path} {chosen.name} --rehearse {port}",
            f"  plantgate user add {_quoted(rehearsal_state_dir(site))} NAME --role engineer",
            f"  plantgate run {path} --rehearse {port}{flag}",
        ]

    _serve(simulator, f"{plant} as loop {chosen.name}", advice)


def _quoted(path: Path) -> str:
    return shlex.quote(path.as_posix())


def _serve(simulator: "Simulator", what: str, advice: Callable[[int], list[str]] = lambda port: []) -> None:
    import asyncio
    import logging
    import signal

    async def serve_until_signalled() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
        async with simulator:
            manner = "signed and encrypted" if simulator.options.security else "with no security"
            lines = [f"Simulating {what}, {manner}, at {simulator.endpoint}", *advice(simulator.port)]
            if simulator.options.handshake:
                lines.append(f"To play the operator: plantgate sim fault operator-takeover --port {simulator.port}")
            if names := ", ".join(simulator.settable):
                lines.append(f"To change {names}: plantgate sim set NAME VALUE --port {simulator.port}")
            print(*lines, sep="\n", flush=True)
            await simulator.serve_until(stop)

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs each refusal as an error of its own
    asyncio.run(serve_until_signalled())


def _switch(switch: str, value: float | bool, unit: str | None, host: str, port: int, secure: Path | None) -> None:
    import asyncio
    import logging

    from plantgate_sim.remote import set_switch
    from plantgate_sim.server import endpoint_url, switch_tag

    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    tag = switch_tag(switch, unit and unit.upper())
    asyncio.run(set_switch(endpoint_url(host, port), tag, value, secure))
    print(f"{tag} = {value}")
