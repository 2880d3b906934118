"""Whether the journal shows what a site asks for before a policy may run in auto."""

from pathlib import Path

from plantgate.runtime.gateway import Evidence
from plantgate.runtime.loop import Loop
from plantgate_policies.policy import Policy


def journal_evidence(state_dir: Path) -> Evidence:
    async def lacking(loop: Loop, policy: Policy) -> str:
        return "This release cannot weigh the evidence that require_for_auto asks for."

    return lacking
