import asyncio
import threading

import pytest
from fastapi import HTTPException

from plantgate.web.context import Worker
from plantgate.web.throttle import FAILURES_PER_ADDRESS, FAILURES_PER_NAME, WINDOW_S, LoginThrottle


def test_a_name_is_barred_for_a_while_and_only_at_the_address_that_failed():
    now = 0
    throttle = LoginThrottle(lambda: now)
    assert not any(throttle.attempt("a", "ada") for _ in range(FAILURES_PER_NAME))
    now = 10
    assert throttle.attempt("a", "ada") == WINDOW_S - 10
    assert throttle.attempt("b", "ada") == 0
    now = WINDOW_S
    assert throttle.attempt("a", "ada") == 0


def test_one_good_login_does_not_buy_more_guesses_at_other_names():
    throttle = LoginThrottle(lambda: 0)
    for number in range(FAILURES_PER_ADDRESS):
        assert throttle.attempt("a", "ada") == 0
        throttle.succeeded("a", "ada")
        assert throttle.attempt("a", f"user{number}") == 0
    assert throttle.attempt("a", "another") == WINDOW_S


async def test_a_worker_refuses_at_once_what_its_queue_cannot_hold():
    worker, release = Worker("test", 2), threading.Event()
    waiting = [asyncio.create_task(worker.run(release.wait)) for _ in range(2)]
    await asyncio.sleep(0)
    with pytest.raises(HTTPException, match="429"):
        await worker.run(int)
    release.set()
    await asyncio.gather(*waiting)
    assert await worker.run(int) == 0
    worker.close()
