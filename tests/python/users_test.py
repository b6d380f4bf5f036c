"""Processes of different users on one host. Only root can start them."""

import os
import shutil
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from banyan._options import PROGRAM
from support import PATIENCE_S, eventually, free_port, output_of

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
GROUP = 61000


@pytest.fixture
def open_folder():
    """With a copy of the program, since other users may not be able to reach the installed one."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        shutil.copytree(Path(PROGRAM).parents[1], f"{name}/banyan")
        yield Path(name)


def as_user(user, folder):
    program = folder / "banyan" / Path(PROGRAM).relative_to(Path(PROGRAM).parents[1])
    return ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={GROUP}", str(program)]


def test_servers_of_different_users_share_a_folder(spawn, open_folder, monkeypatch):
    monkeypatch.setenv("BANYAN_TOKEN", "a token that all the users share")
    monkeypatch.setenv("BANYAN_SCHEDULER", f"127.0.0.1:{free_port()}")
    spawn("banyan", "scheduler", "--listen", os.environ["BANYAN_SCHEDULER"])
    kept = open_folder / "kept"
    kept.mkdir()
    os.chown(kept, 0, GROUP)
    kept.chmod(0o770)
    keep = [f"--checkpoint-dir={kept}", "--checkpoint-keep=1"]
    bench = ["banyan", "worker", "bench", "--op=step", "--size=4MiB", "--rank=0", "--workers=1"]
    for rounds, users in ((3, (61001, 61002)), (6, (61003, 61004))):
        servers = [spawn(*as_user(user, open_folder), "server", *keep) for user in users]
        output_of(spawn(*bench, "--shards=2", f"--rounds={rounds}"))
        assert [each.wait(PATIENCE_S) for each in servers] == [0, 0]
        (checkpoint,) = kept.glob("round-*")
        assert {each.stat().st_uid for each in checkpoint.iterdir()} == set(users)
        assert f"good: {rounds} rounds" in output_of(spawn("banyan", "checkpoint", "check", kept))


def status_for(user, url, key):
    os.seteuid(0)
    os.seteuid(user)
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {key}"})
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def test_without_a_token_other_users_need_the_viewer_key(spawn, open_folder, monkeypatch):
    monkeypatch.delenv("BANYAN_TOKEN", raising=False)
    home = open_folder / "home"
    home.mkdir()
    os.chown(home, 61001, 61001)
    owner, port = as_user(61001, open_folder), free_port()
    variables = {"HOME": str(home), "XDG_CONFIG_HOME": str(home / ".config")}
    key = output_of(spawn(*owner, "viewer-key", **variables)).strip()
    spawn(*owner, "scheduler", "--listen=127.0.0.1:0", f"--http=:{port}", **variables)
    with ProcessPoolExecutor(1, get_context("fork")) as pool:

        def status(user, key=""):
            return pool.submit(status_for, user, f"http://127.0.0.1:{port}/metrics", key).result()

        eventually(lambda: status(0) == 200)
        assert [status(61001), status(61002), status(61002, key)] == [200, 401, 200]
