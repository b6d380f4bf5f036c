"""A check that a feed's Publisher and Subscriber share."""

import socket

from banyan._errors import InvalidArgumentError
from banyan._options import Settings


def require_scheduler(settings: Settings) -> None:
    """Raises unless a scheduler is named or runs on this host. A named one may start later."""
    if settings.text("scheduler"):
        return
    try:
        socket.create_connection(("127.0.0.1", 7400), timeout=5).close()
    except OSError:
        raise InvalidArgumentError(
            "a feed needs a scheduler, and none is named or runs here: start `banyan scheduler`, "
            "and set BANYAN_SCHEDULER to its address, or give the options of a `banyan.Scheduler()`"
        ) from None
