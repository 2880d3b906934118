from plantgate.core.conditions import Condition

NUMBERED = """
link_down check_failed plant_stale plant_paused bad_status not_finite out_of_range input_still frozen unresponsive
trip_limit permissive no_allowed_value engage_timeout other_writer not_a_flag control_lost write_refused write_unknown
readback_pending readback_differs scan_late gateway_paused repeated_faults policy_error policy_timeout policy_invalid
policy_untrained outside_trained history_short cycling held_too_long running_away constraint_crossed no_safe_move
model_mismatch guard_veto journal_failed internal_error earlier_release permit_off left_in_remote shared_watchdog
"""


def test_each_condition_keeps_the_number_that_dcs_screens_know_it_by():
    """Add a new one at the end."""
    assert {str(condition): condition.number for condition in Condition} == {
        name: number for number, name in enumerate(NUMBERED.split(), 1)
    }
