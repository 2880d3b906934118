"""A short pass through the console in the machine's own Firefox, since the tests use Chromium.

    python benchmarks/firefox.py [FOLDER FOR SCREENSHOTS]

It starts three loops, answers a recommendation, trips them, resumes them and stops them. Playwright drives only its
own build of Firefox, so this speaks Marionette, the WebDriver protocol that every Firefox has.
"""

import asyncio
import json
import sys
import tempfile
from base64 import b64decode
from contextlib import asynccontextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from plantgate.core.records import Mode
from support.browser import SCREENS
from support.machine import free_port, require_program
from support.waiting import eventually
from support.web import PASSWORD, served

F2, ENTER = "\ue032", "\ue007"
DOUBLE_CLICK = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") * 2]


class Firefox:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    async def receive(self):
        return json.loads(await self._reader.readexactly(int((await self._reader.readuntil(b":"))[:-1])))

    async def ask(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._writer.write(b"%d:%s" % (len(message), message))
        _, _, error, result = await self.receive()
        assert not error, (command, parameters, error["message"])
        return result and result.get("value", result)

    async def find(self, xpath):
        return await self.ask("FindElement", using="xpath", value=xpath)

    async def sees(self, text):
        await self.find(f'//body[contains(., "{text}")]')

    async def control(self, name):
        enabled = "not(ancestor-or-self::*[@disabled])"
        return await self.find(f'//*[self::a or self::button][. = "{name}" or @aria-label = "{name}"][{enabled}]')

    async def click(self, *names):
        for name in names:
            await self.ask("ElementClick", id=next(iter((await self.control(name)).values())))

    async def double_click(self, name):
        aim = {"type": "pointerMove", "origin": await self.control(name), "x": 0, "y": 0}
        await self.ask("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": [aim, *DOUBLE_CLICK]}])

    async def type(self, keys):
        presses = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        await self.ask("PerformActions", actions=[{"type": "key", "id": "keys", "actions": presses}])

    async def look(self, state):
        """Firefox may keep its window wider than a phone. The width that it allowed is printed."""
        for width, height in SCREENS.items():
            await self.ask("SetWindowRect", width=width, height=height + 85)
            measure = "setTimeout(() => arguments[0]([innerWidth, document.documentElement.scrollWidth]), 200)"
            window, page = await self.ask("ExecuteAsyncScript", script=measure)
            assert page <= window, (state, window, page)
            print(f"{state} fits {window} px")
            for folder in sys.argv[1:]:
                picture = b64decode(await self.ask("TakeScreenshot", full=False))
                await asyncio.to_thread(Path(folder, f"firefox-{state}-{width}.png").write_bytes, picture)


@asynccontextmanager
async def firefox(profile):
    async def connect():
        with suppress(OSError):
            return await asyncio.open_connection("127.0.0.1", port)

    port, quiet = free_port(), dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.DEVNULL)
    profile.mkdir()
    (profile / "user.js").write_text(f'user_pref("marionette.port", {port});')
    program = require_program("firefox-esr", "firefox")
    process = await asyncio.create_subprocess_exec(program, "--headless", "--marionette", "--profile", profile, **quiet)
    try:
        browser = Firefox(*await eventually(connect, "Firefox to start", within_s=90))
        await browser.receive()
        session = await browser.ask("NewSession", timeouts={"implicit": 30_000})
        print("Firefox", session["capabilities"]["browserVersion"])
        yield browser
    finally:
        process.terminate()
        await process.wait()


async def work_a_shift(web, browser):
    def modes():
        return {loop.state.mode for loop in web.rig.gateway.loops.values()}

    await browser.ask("Navigate", url=web.address)
    await browser.sees("Operator console")
    await browser.type(f"omar\ue004{PASSWORD}{ENTER}")
    await browser.click("Select all 3", "To advisory")
    await browser.look("dialog")
    await browser.click("Put 3 loops in advisory", "3 recommendations")
    await browser.double_click("Approve")
    await browser.sees("Approved by omar")
    assert [event.kind for event in web.rig.events() if event.kind in ("approve", "refuse")] == ["approve"]
    await browser.look("queue")

    await browser.ask("Navigate", url=f"{web.address}/#/loops/pump2")
    await browser.control("Approve")
    await browser.look("loop")
    web.rig.sim.set_fault("bad-sensor")
    await browser.click("3 trips")
    await browser.sees("3 loops tripped")
    await browser.look("overview")
    web.rig.sim.clear_fault("bad-sensor")
    await browser.sees("The cause has cleared")
    await browser.click("Resume all", "Resume 3 loops")
    await eventually(lambda: modes() == {Mode.ADVISORY}, "three loops to resume")
    await browser.type(F2 + ENTER)
    await eventually(lambda: modes() == {Mode.SHADOW}, "Stop all")

    await browser.ask("Navigate", url=f"{web.address}/docs")
    await browser.sees("/api/v1/stop")
    await browser.look("api")


async def main(folder):
    async with served(folder, pumps=3) as web, firefox(folder / "profile") as browser:
        await work_a_shift(web, browser)
    print("Passed.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        asyncio.run(main(Path(scratch)))
