"""What can be made to go wrong while the simulator runs."""

from enum import StrEnum


class Fault(StrEnum):
    BAD_SENSOR = "bad-sensor"  # every sensor of the unit reads BadSensorFailure
    UNCERTAIN_SENSOR = "uncertain-sensor"  # UncertainSensorNotAccurate, with a plausible value
    NAN_SENSOR = "nan-sensor"  # NaN, with Good status
    FROZEN_SENSOR = "frozen-sensor"  # the last value, with Good status
    CONTROLLER_STOPPED = "controller-stopped"  # the DCS stops scanning, but its OPC UA server still answers
    WRITE_REFUSED = "write-refused"  # remote setpoints answer BadUserAccessDenied
    ONE_WRITE_REFUSED = "one-write-refused"  # only the last output's does, so a batch lands in part
    WRITE_REVERTED = "write-reverted"  # the write answers Good, and the next scan puts the old value back
    OPERATOR_TAKEOVER = "operator-takeover"  # the loop is in manual: a shed, and no grant
    PUMP_STOPPED = "pump-stopped"  # the pumps deliver nothing, and the sensors stay Good
