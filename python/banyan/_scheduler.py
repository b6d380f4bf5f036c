"""A scheduler that a program starts for its own feeds or collectives."""

from __future__ import annotations

import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from banyan import _keeper
from banyan._errors import BanyanError
from banyan._host import own_process, temporary_folder
from banyan._launch import stop_daemons
from banyan._options import PROGRAM, Settings

if TYPE_CHECKING:
    from typing_extensions import Self


def start_scheduler(
    listen: str, settings: Settings, *, host: str = "", lingers: bool = False
) -> tuple[list[int] | None, dict[str, Any], Path]:
    """Returns a new scheduler's keeper, its address and token as options, and its private folder.

    With `lingers`, the scheduler outlives this process for as long as other ranks use it.
    """
    token = settings.text("token") or secrets.token_hex(32)
    owner = own_process()
    folder = tempfile.mkdtemp(prefix=f"banyan-{os.getuid()}-", dir=temporary_folder())
    keeper, answer = _keeper.start_daemons(
        {
            "keeps": "scheduler",
            "program": PROGRAM,
            "folder": folder,
            "variables": (settings | {"token": token}).as_variables(),
            "listen": listen,
            "host": host,
            "owner": owner,
            "lingers": lingers,
            "patience": 1,
        }
    )
    if "error" in answer:
        raise BanyanError(f"the scheduler failed: {answer['error']}")
    return keeper, {"scheduler": answer["scheduler"], "token": token}, Path(folder)


class Scheduler:
    """Starts a scheduler, the daemon through which publishers and subscribers find each other.

    Pass `**scheduler.options`, its address and token, to a `Publisher` or `Subscriber` on any host.
    The daemon lasts until `close` or this process's end, and is restarted if it is killed.
    """

    def __init__(self, listen: str = "0.0.0.0:0") -> None:
        self._owner = os.getpid()
        self._keeper, self.options, _ = start_scheduler(listen, Settings({}))

    def close(self) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper and os.getpid() == self._owner:
            stop_daemons(keeper, Settings({}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
