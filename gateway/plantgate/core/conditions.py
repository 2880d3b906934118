"""Everything that can hold or trip a loop. The console, the docs and the metrics all draw on this table."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct


class Consequence(StrEnum):
    """In advisory and auto. The other modes only show the condition."""

    TRIP = "trip"
    RIDE_THROUGH = "hold, then trip when the DCS's watchdog runs out"
    BAD_SCAN = "hold, then trip after `bad_scans` scans"
    BAD_DECISION = "fallback; with none, hold, then trip after `bad_scans` decisions"
    NO_ANSWER = "fallback; with none, hold"
    HOLD = "hold"
    WARNING = "warning, and fallback"


class Condition(StrEnum):
    """A DCS's screens know each by its place here. So add one only at the end, and remove none."""

    LINK_DOWN = "link_down"
    CHECK_FAILED = "check_failed"
    PLANT_STALE = "plant_stale"
    PLANT_PAUSED = "plant_paused"
    BAD_STATUS = "bad_status"
    NOT_FINITE = "not_finite"
    OUT_OF_RANGE = "out_of_range"
    INPUT_STILL = "input_still"
    FROZEN = "frozen"
    UNRESPONSIVE = "unresponsive"
    TRIP_LIMIT = "trip_limit"
    PERMISSIVE = "permissive"
    NO_ALLOWED_VALUE = "no_allowed_value"
    ENGAGE_TIMEOUT = "engage_timeout"
    OTHER_WRITER = "other_writer"
    NOT_A_FLAG = "not_a_flag"
    CONTROL_LOST = "control_lost"
    WRITE_REFUSED = "write_refused"
    WRITE_UNKNOWN = "write_unknown"
    READBACK_PENDING = "readback_pending"
    READBACK_DIFFERS = "readback_differs"
    SCAN_LATE = "scan_late"
    GATEWAY_PAUSED = "gateway_paused"
    REPEATED_FAULTS = "repeated_faults"
    POLICY_ERROR = "policy_error"
    POLICY_TIMEOUT = "policy_timeout"
    POLICY_INVALID = "policy_invalid"
    POLICY_UNTRAINED = "policy_untrained"
    OUTSIDE_TRAINED = "outside_trained"
    HISTORY_SHORT = "history_short"
    CYCLING = "cycling"
    HELD_TOO_LONG = "held_too_long"
    RUNNING_AWAY = "running_away"
    CONSTRAINT_CROSSED = "constraint_crossed"
    NO_SAFE_MOVE = "no_safe_move"
    MODEL_MISMATCH = "model_mismatch"
    GUARD_VETO = "guard_veto"
    JOURNAL_FAILED = "journal_failed"
    INTERNAL_ERROR = "internal_error"
    EARLIER_RELEASE = "earlier_release"
    PERMIT_OFF = "permit_off"
    LEFT_IN_REMOTE = "left_in_remote"
    SHARED_WATCHDOG = "shared_watchdog"

    @property
    def number(self) -> int:
        return _NUMBERS[self]


_NUMBERS = {condition: number for number, condition in enumerate(Condition, 1)}


class Meaning(NamedTuple):
    consequence: Consequence
    message: str
    remedy: str
    seen_clearing: bool = False  # the gateway can tell that it has gone, even after it has let go of the loop


_TRIP, _RIDE_THROUGH, _BAD_SCAN, _BAD_DECISION, _NO_ANSWER, _HOLD, _WARNING = Consequence
_INSTRUMENT = "Check the instrument and its tag in the DCS."
_POLICY = "Ask the engineer to check the policy with `plantgate policy inspect`."
_REPORT = "This is a fault in plantgate. Keep the journal and the log, and report it."

MEANINGS = {
    Condition.LINK_DOWN: Meaning(
        _RIDE_THROUGH,
        "The link to the plant is down",
        "The gateway keeps trying. If it lasts, call the engineer.",
        seen_clearing=True,
    ),
    Condition.CHECK_FAILED: Meaning(
        _TRIP,
        "The plant's tags do not match the site file",
        "Ask the engineer to run `plantgate check`.",
        seen_clearing=True,
    ),
    Condition.PLANT_STALE: Meaning(
        _TRIP,
        "The plant heartbeat is not moving",
        "Check that the controller behind the OPC UA server is running.",
        seen_clearing=True,
    ),
    Condition.PLANT_PAUSED: Meaning(_HOLD, "The plant heartbeat is overdue", "Wait for the controller's next scan."),
    Condition.BAD_STATUS: Meaning(
        _BAD_SCAN,
        "A value is not Good",
        f"{_INSTRUMENT} Some servers fetch a tag only while a client subscribes to it.",
        seen_clearing=True,
    ),
    Condition.NOT_FINITE: Meaning(_BAD_SCAN, "A value is not a number", _INSTRUMENT, seen_clearing=True),
    Condition.OUT_OF_RANGE: Meaning(_BAD_SCAN, "An input is outside its valid range", _INSTRUMENT, seen_clearing=True),
    Condition.INPUT_STILL: Meaning(_HOLD, "A noisy input has stopped changing", "Wait for its next reading."),
    Condition.FROZEN: Meaning(_BAD_SCAN, "An input has frozen", _INSTRUMENT),
    Condition.UNRESPONSIVE: Meaning(
        _TRIP,
        "An input does not answer the moves",
        "Check the instrument, and that the equipment follows its setpoint.",
    ),
    Condition.TRIP_LIMIT: Meaning(
        _TRIP,
        "An input has passed its trip limit",
        "Bring the process back inside the limit from the DCS.",
        seen_clearing=True,
    ),
    Condition.PERMISSIVE: Meaning(
        _TRIP, "A permissive is not met", "Restore the equipment that the permissive tests.", seen_clearing=True
    ),
    Condition.NO_ALLOWED_VALUE: Meaning(
        _BAD_SCAN,
        "The limits leave no allowed setpoint",
        "Check the operator's low and high limits in the DCS.",
        seen_clearing=True,
    ),
    Condition.ENGAGE_TIMEOUT: Meaning(
        _TRIP, "The DCS did not grant control", "Switch the operator's permit on in the DCS."
    ),
    Condition.OTHER_WRITER: Meaning(
        _TRIP, "Something else is writing to this loop", "Find the other gateway or client, and stop one of the two."
    ),
    Condition.NOT_A_FLAG: Meaning(
        _TRIP,
        "A handshake tag holds something other than 0 or 1",
        "Ask the engineer to name Boolean tags, or to give the block's own mode words in `engage` and `in_control`.",
        seen_clearing=True,
    ),
    Condition.CONTROL_LOST: Meaning(
        _TRIP,
        "The DCS took the loop back",
        "See in the DCS whether the permit is off, an operator took over, or its watchdog ran out.",
    ),
    Condition.WRITE_REFUSED: Meaning(
        _TRIP, "The DCS refused a write", "Check the tag's write access and the gateway's user on the server."
    ),
    Condition.WRITE_UNKNOWN: Meaning(
        _RIDE_THROUGH,
        "A write got no answer, and may have landed",
        "Check the working setpoint in the DCS, and the network.",
    ),
    Condition.READBACK_PENDING: Meaning(
        _HOLD, "The working setpoint has not reached the last write", "Wait for the DCS to follow."
    ),
    Condition.READBACK_DIFFERS: Meaning(
        _TRIP,
        "The working setpoint differs from the last write",
        "Look for a clamp, an override or another writer in the DCS. "
        "If the setpoint only ramps slowly, ask the engineer to raise `readback_wait_s`.",
    ),
    Condition.SCAN_LATE: Meaning(
        _BAD_SCAN, "A scan grew too old to act on", "Check the gateway's CPU and disk, and the link's delay."
    ),
    Condition.GATEWAY_PAUSED: Meaning(
        _TRIP,
        "The gateway stood still for longer than the DCS's watchdog allows",
        "Ask the engineer whether its computer was suspended, or short of CPU or memory.",
    ),
    Condition.REPEATED_FAULTS: Meaning(
        _TRIP, "Short faults keep coming", "Ask the engineer to check the network, the server and the gateway's disk."
    ),
    Condition.POLICY_ERROR: Meaning(_BAD_DECISION, "The policy failed", _POLICY),
    Condition.POLICY_TIMEOUT: Meaning(
        _BAD_DECISION, "The policy missed its deadline", "Check the gateway's CPU, or raise `policy_deadline_s`."
    ),
    Condition.POLICY_INVALID: Meaning(_BAD_DECISION, "The policy's answer is not usable", _POLICY),
    Condition.POLICY_UNTRAINED: Meaning(
        _NO_ANSWER, "The policy was never trained for this state", "Move the process from the DCS, or train further."
    ),
    Condition.OUTSIDE_TRAINED: Meaning(
        _NO_ANSWER,
        "The process is outside the policy's trained range",
        "Move the process back into range from the DCS.",
    ),
    Condition.HISTORY_SHORT: Meaning(_NO_ANSWER, "There is not enough history yet", "Wait for a few more decisions."),
    Condition.CYCLING: Meaning(
        _WARNING, "The loop keeps cycling", "Look for a late or sticking instrument, or use a gentler policy."
    ),
    Condition.HELD_TOO_LONG: Meaning(
        _TRIP, "The loop has held for too long", "Clear the cause of the hold, and watch the loop in shadow first."
    ),
    Condition.RUNNING_AWAY: Meaning(
        _TRIP,
        "The process keeps moving away from its target while the loop holds",
        "Bring it back from the DCS. Ask the engineer to give the loop a fallback.",
    ),
    Condition.CONSTRAINT_CROSSED: Meaning(
        _TRIP,
        "The process has passed a constraint, and nobody has answered the recommendation",
        "Bring the process back from the DCS.",
    ),
    Condition.NO_SAFE_MOVE: Meaning(
        _TRIP, "No move keeps the process inside its constraints", "Bring the process back from the DCS."
    ),
    Condition.MODEL_MISMATCH: Meaning(
        _TRIP,
        "The model no longer describes the plant",
        "Look for a change in the plant. If it is to stay, ask the engineer to run a step test and renew the model.",
    ),
    Condition.GUARD_VETO: Meaning(_TRIP, "The guard stopped a write", _REPORT),
    Condition.JOURNAL_FAILED: Meaning(
        _RIDE_THROUGH,
        "The journal cannot be written",
        "Ask the engineer to check the state folder: its free space, files and permissions.",
        seen_clearing=True,
    ),
    Condition.INTERNAL_ERROR: Meaning(_TRIP, "The gateway failed while deciding", _REPORT),
    Condition.EARLIER_RELEASE: Meaning(
        _TRIP, "An earlier release of plantgate tripped the loop", "Check that the cause that it names is gone."
    ),
    Condition.PERMIT_OFF: Meaning(
        _TRIP, "The operator's permit is off", "Switch the permit on in the DCS.", seen_clearing=True
    ),
    Condition.LEFT_IN_REMOTE: Meaning(
        _HOLD, "The DCS is still in remote, and the gateway does not steer", "Switch the loop out of remote in the DCS."
    ),
    Condition.SHARED_WATCHDOG: Meaning(
        _TRIP,
        "The DCS has not taken back another loop on the same watchdog",
        "Switch that loop out of remote in the DCS, and ask the engineer why its hand-back failed.",
        seen_clearing=True,
    ),
}


class Finding(Struct, frozen=True, array_like=True):
    """A condition, and the particulars of this case."""

    condition: Condition
    detail: str = ""

    @property
    def consequence(self) -> Consequence:
        return MEANINGS[self.condition].consequence

    @property
    def is_grave(self) -> bool:
        """Whether it trips at once, unless it is ridden through."""
        return self.consequence is Consequence.TRIP or self.consequence is Consequence.RIDE_THROUGH

    @property
    def message(self) -> str:
        message = MEANINGS[self.condition].message
        return f"{message}: {self.detail.rstrip('.')}." if self.detail else f"{message}."

    @property
    def remedy(self) -> str:
        return MEANINGS[self.condition].remedy
