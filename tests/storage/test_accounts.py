import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.demo.starter import write_starter
from plantgate.storage.accounts.logins import IDLE_S, LIFE_S, MAX_PER_USER, Sessions
from plantgate.storage.accounts.store import AccountStore, LiveAccounts
from plantgate_common.problems import ProblemError
from support.waiting import eventually

PASSWORD = "café au lait"


@pytest.fixture
def store(tmp_path):
    store = AccountStore(tmp_path)
    store.add_user("Ada", "operator", PASSWORD)
    return store


class Desk:
    """Sessions on a clock that the test moves."""

    def __init__(self, folder):
        self.now, self.accounts = 0, LiveAccounts(folder)
        self.sessions = Sessions(folder, self.accounts, lambda: self.now)

    async def log_in(self):
        return await self.sessions.log_in("Ada", self.accounts.user("ada").hash)


def test_only_hashes_are_kept_and_only_the_owner_reads_them(store):
    token = store.add_token("script", "viewer")
    text = store.path.read_text(encoding="utf-8")
    assert token not in text
    assert PASSWORD not in text
    assert "$argon2id$" in text
    assert os.name == "nt" or stat.S_IMODE(store.path.stat().st_mode) == 0o600


def test_a_password_matches_however_its_accents_were_typed(store, tmp_path):
    accounts = LiveAccounts(tmp_path)
    assert accounts.verify("ADA", "cafe\u0301 au lait").name == "Ada"
    assert accounts.verify("ada", "cafe au lait") is None
    assert accounts.verify("nobody", PASSWORD) is None


@pytest.mark.parametrize(
    ("name", "password", "cause"),
    [
        ("ada", PASSWORD, "already a user named Ada"),
        ("", PASSWORD, "not a usable name"),
        ("=cmd()", PASSWORD, "not a usable name"),
        ("two\nlines", PASSWORD, "not a usable name"),
        ("bob", "short", "8 to 256"),
    ],
)
def test_a_bad_user_is_refused_and_nothing_changes(store, name, password, cause):
    before = store.path.read_bytes()
    with pytest.raises(ProblemError, match=cause):
        store.add_user(name, "engineer", password)
    assert store.path.read_bytes() == before


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "newer plantgate"), ('{"format": 1, "us', "damaged")])
def test_a_newer_or_damaged_file_is_refused_and_left_alone(store, text, cause):
    store.path.write_text(text)
    with pytest.raises(ProblemError, match=cause):
        store.add_token("script", "viewer")
    assert store.path.read_text() == text


@pytest.mark.parametrize("released", [False, True])
def test_a_list_that_has_gone_is_not_started_afresh_until_somebody_says_so(store, tmp_path, released):
    if released:  # which left no mark, so the first to read the list leaves one
        (tmp_path / "accounts.kept").unlink()
        store.read()
    store.path.unlink()
    for use in (store.read, lambda: store.add_token("script", "viewer"), lambda: LiveAccounts(tmp_path)):
        with pytest.raises(ProblemError, match=r"has gone, and this folder had accounts.*delete .*accounts\.kept"):
            use()
    assert not store.path.exists()
    (tmp_path / "accounts.kept").unlink()
    with pytest.raises(ProblemError, match="not a usable name"):
        store.add_token("", "viewer")
    store.add_token("script", "viewer")
    assert [token.name for token in store.read().tokens] == ["script"]


@pytest.mark.parametrize("text", [None, "", '{"format": 1}', '{"format": 1, "users": [], "tokenz": []}'])
async def test_a_running_gateway_keeps_its_accounts_while_the_file_is_gone_or_damaged(store, tmp_path, caplog, text):
    token = store.add_token("script", "operator")
    desk = Desk(tmp_path)
    secret = await desk.log_in()
    away = store.path.rename(tmp_path / "away")
    if text is not None:
        store.path.write_text(text)

    async def after_refresh(condition):
        await desk.accounts.refresh()
        return condition()

    await eventually(lambda: after_refresh(lambda: "the accounts stay as they were" in caplog.text))
    assert (desk.accounts.token(token).name, desk.sessions.user(secret).name) == ("script", "Ada")
    away.replace(store.path)
    store.revoke_token("script")
    await eventually(lambda: after_refresh(lambda: not desk.accounts.token(token)), "the revocation")


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot sync a folder")
def test_a_removal_syncs_the_folder_once_the_new_file_is_in_place(store, tmp_path, monkeypatch):
    synced, fsync = [], os.fsync

    def watched(handle):
        synced.append((os.path.samestat(os.fstat(handle), tmp_path.stat()), len(store.read().users)))
        fsync(handle)

    monkeypatch.setattr(os, "fsync", watched)
    store.remove_user("ada")
    assert synced == [(False, 1), (True, 0)]


def test_commands_run_at_once_lose_nothing(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: store.add_token(f"t{number}", "viewer"), range(8)))
    assert len(store.read().tokens) == 8


@pytest.mark.parametrize("change", ["password", "removal"])
async def test_a_new_password_or_a_removal_ends_the_session(store, tmp_path, change):
    desk = Desk(tmp_path)
    secret = await desk.log_in()
    assert desk.sessions.user(secret).name == "Ada"
    assert secret not in (tmp_path / "sessions.json").read_text()
    store.set_password("ada", PASSWORD) if change == "password" else store.remove_user("ada")
    await desk.accounts.refresh()
    assert desk.sessions.user(secret) is None
    assert {"password": "was changed", "removal": "was removed"}[change] in desk.sessions.why_ended(secret)


async def test_a_session_ends_when_idle_and_at_last_even_when_used(store, tmp_path):
    desk = Desk(tmp_path)
    idle, used = await desk.log_in(), await desk.log_in()
    for desk.now in range(0, LIFE_S, IDLE_S // 2):
        assert desk.sessions.user(used)
        assert desk.now < IDLE_S or not desk.sessions.user(idle)
    desk.now = LIFE_S
    assert not desk.sessions.user(used)
    await desk.log_in()  # which waits for the saves before it
    assert "12 hours" in desk.sessions.why_ended(idle)
    assert "30 days" in desk.sessions.why_ended(used)


async def test_the_oldest_of_too_many_sessions_ends(store, tmp_path):
    desk, secrets = Desk(tmp_path), []
    for desk.now in range(MAX_PER_USER + 1):
        secrets.append(await desk.log_in())
    assert [bool(desk.sessions.user(secret)) for secret in secrets] == [False] + [True] * MAX_PER_USER
    assert "other browsers" in desk.sessions.why_ended(secrets[0])


async def test_a_login_works_though_it_cannot_be_saved(store, tmp_path):
    desk = Desk(tmp_path)
    (tmp_path / "sessions.json").mkdir()
    assert desk.sessions.user(await desk.log_in())


def test_the_commands_add_list_change_and_remove(tmp_path):
    site = str(write_starter(tmp_path))

    def run(kind, verb, *rest, typed=None):
        return CliRunner().invoke(app, [kind, verb, site, *rest], input=typed, catch_exceptions=False).stdout

    token = run("token", "add", "script", "--role", "Viewer").removesuffix("\n")
    run("user", "add", "ada", "--role", "engineer", typed="first password\n")
    run("user", "passwd", "ada", typed="\ufeffsecond password\r\n")
    accounts = LiveAccounts(tmp_path / "state")
    assert (accounts.token(token).role, accounts.verify("ada", "second password").role) == ("viewer", "engineer")
    assert run("token", "list").split()[:2] == ["script", "viewer"]
    assert run("user", "list").split()[:2] == ["ada", "engineer"]
    run("token", "revoke", "script")
    run("user", "remove", "ada")
    assert run("token", "list") == run("user", "list") == ""
