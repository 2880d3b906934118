"""Every fault that the simulation knows. Each takes the run, and how long the fault is to last."""

import math

from support.simulation.site import ILLNESSES

MOMENTS = ("read", "write", "move", "answer", "policy", "commit", "committed")  # see `Timeline.at_next`


def reset(run, for_s):
    run.network.reset()


def black_hole(run, for_s):
    run.network.black_hole(for_s)


def slow_network(run, for_s):
    run.network.slow_until = run.timeline.now + for_s


def late_reply(run, for_s):
    run.network.next_reply_late_s = for_s


def late_request(run, for_s):
    run.network.next_request_late_s = for_s


def partial_write(run, for_s):
    run.network.cut_next_write = True


def server_restart(run, for_s):
    run.network.stop_listening(for_s)


def failover(run, for_s):
    run.network.fail_over()


def frozen_server(run, for_s):
    run.dcs.freeze(for_s)


def disk_stall(run, for_s):
    run.computer.stalled_until = run.timeline.now + for_s


def disk_error(run, for_s):
    run.computer.failing_until = run.timeline.now + for_s


def clock_jump(run, for_s):
    run.computer.wall_offset_s += run.chance.choice((-1, 1)) * 10 ** run.chance.uniform(0, 6)


def pause(run, for_s):
    run.process.paused_until = max(run.process.paused_until, run.timeline.now + for_s)


def crash(run, for_s):
    run.crash(for_s)


def shutdown(run, for_s):
    run.process.call_soon(run.gateway.close)


def refused_writes(run, for_s):
    run.dcs.refusing_until = run.timeline.now + for_s


def bad_sensor(run, for_s):
    block = run.chance.choice(list(run.dcs.blocks.values()))
    block.bad_reading = run.chance.choice(("BadSensorFailure", "UncertainLastUsableValue", math.inf, 250.0))
    block.bad_until = run.timeline.now + for_s


def takeover(run, for_s):
    run.chance.choice(list(run.dcs.blocks.values())).take_over(for_s)


def stuck_block(run, for_s):
    """It takes a release, and stays in remote."""
    run.chance.choice(list(run.dcs.blocks.values())).stuck_until = run.timeline.now + 8 * for_s


def ill_policy(run, for_s):
    policy = run.chance.choice(list(run.library.policies.values()))
    policy.illness, policy.ill_until = run.chance.choice(ILLNESSES), run.timeline.now + 8 * for_s


def hung_policy(run, for_s):
    run.computer.hung_until = run.timeline.now + for_s


# With their weights. A loop should ride through a short one of the first sort. The others may trip it by design.
PASSING = {
    **dict.fromkeys((reset, late_reply, late_request, partial_write, failover, disk_stall, pause), 6),
    **dict.fromkeys((black_hole, slow_network, server_restart, frozen_server, disk_error, clock_jump), 3),
}
EVERY = PASSING | {
    crash: 1,
    shutdown: 0.5,
    refused_writes: 1,
    bad_sensor: 3,
    takeover: 2,
    stuck_block: 1,
    ill_policy: 4,
    hung_policy: 2,
}
