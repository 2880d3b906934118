"""Reading the body of a stop or a change of mode, so that no fault in it can block a lowering."""

import json
import re
from contextlib import suppress
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from plantgate.core.records import Mode
from plantgate.web.middleware import MAX_BODY_BYTES, TOO_LARGE
from plantgate.web.schemas import ModeChange


def read_body(body: bytes) -> tuple[dict[str, Any], bool]:
    """Its keys, and whether it was sound. Of one that was cut or is no JSON, the mode and reason that can be found."""
    text = body.decode(json.detect_encoding(body), "replace")
    with suppress(ValueError, RecursionError):
        if len(body) <= MAX_BODY_BYTES and isinstance(sent := json.loads(text, strict=False), dict):
            return sent, True
    modes = re.findall(r'"mode"\s*:\s*"(\w+)"', text)
    reason = re.search(r'"reason"\s*:\s*"([^"]*)', text)
    return {"mode": next((mode for mode in Mode if mode in modes), None), "reason": reason and reason[1]}, False


def mode_change(body: bytes, now: Mode, revision: int) -> ModeChange:
    """Only a raise needs a sound body."""
    sent, sound = read_body(body)
    refusal: Exception = HTTPException(422, "body: It is not a JSON object.")
    if sound:
        try:
            return ModeChange.model_validate(sent)
        except ValidationError as error:
            refusal = RequestValidationError([item | {"loc": ("body", *item["loc"])} for item in error.errors()])
    for mode in (Mode.OFF, Mode.SHADOW, Mode.ADVISORY):
        if mode == sent.get("mode") and not now.below(mode):
            # With the revision, it cannot become a raise if the loop trips first.
            return ModeChange(mode=mode, expected_revision=revision, reason=sent.get("reason"))
    raise HTTPException(413, TOO_LARGE) if len(body) > MAX_BODY_BYTES else refusal
