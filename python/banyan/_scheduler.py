"""A scheduler that a program starts for its own feeds."""

from __future__ import annotations

import os
import secrets
import tempfile
from typing import TYPE_CHECKING, Any

from banyan import _keeper
from banyan._errors import BanyanError
from banyan._launch import stop_daemons
from banyan._options import PROGRAM, Settings

if TYPE_CHECKING:
    from typing_extensions import Self


class Scheduler:
    """It lasts until it is closed or this process ends, and is started again if it is killed.

    `options` has its address and token, for a `Publisher` or a `Subscriber` on any host.
    """

    def __init__(self, listen: str = "0.0.0.0:0") -> None:
        token = Settings({}).text("token") or secrets.token_hex(32)
        self._owner = os.getpid()
        self._keeper, answer = _keeper.start_daemons(
            {
                "keeps": "scheduler",
                "program": PROGRAM,
                "folder": tempfile.mkdtemp(prefix=f"banyan-{os.getuid()}-"),
                "variables": {"BANYAN_TOKEN": token},
                "listen": listen,
                "host": "",
                "owner": _keeper.identify(self._owner),
                "patience": 1,
            }
        )
        if "error" in answer:
            raise BanyanError(f"the scheduler failed: {answer['error']}")
        self.options: dict[str, Any] = {"scheduler": answer["scheduler"], "token": token}

    def close(self) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper and os.getpid() == self._owner:
            stop_daemons(keeper, Settings({}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
