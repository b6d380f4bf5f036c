"""What both ends of a feed have in common."""

import socket

from banyan._errors import InvalidArgumentError
from banyan._options import Settings


def require_scheduler(settings: Settings) -> None:
    """One that is named may yet come. One that is neither named nor here is a mistake."""
    if settings.text("scheduler"):
        return
    try:
        socket.create_connection(("127.0.0.1", 7400), timeout=5).close()
    except OSError:
        raise InvalidArgumentError(
            "a feed needs a scheduler, and none is named or runs here: start `banyan scheduler`, "
            "and set BANYAN_SCHEDULER to its address, or give the options of a `banyan.Scheduler()`"
        ) from None
