"""What a process needs of its host to start daemons, with an error that names what is missing."""

import os
import socket
import tempfile
from pathlib import Path

from banyan import _keeper
from banyan._errors import BanyanError


def temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError as error:
        raise BanyanError(f"set TMPDIR to a folder that can be written: {error}") from None


def own_process() -> list[int]:
    """Returns this process's identity, as `_keeper.identify` gives it."""
    process = _keeper.identify(os.getpid())
    if process is None or Path("/proc/self").resolve().name != str(os.getpid()):
        raise BanyanError(
            "/proc does not show this process's pid namespace, so it cannot keep daemons of its "
            "own; mount one, as `unshare --mount-proc` does, or set BANYAN_SCHEDULER"
        )
    return process


def own_address(of_store: str = "") -> str:
    """Returns the store's host or MASTER_ADDR if that is this host, and otherwise "".

    All ranks are known to reach that address. An IPv6 one is in brackets, ready for a port.
    """
    address = (of_store or os.environ.get("MASTER_ADDR", "")).strip("[]")
    if not address or address == "::1" or address.startswith(("127.", "localhost")):
        return ""
    try:
        family, kind, _, _, place = socket.getaddrinfo(address, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(place)
    except OSError:
        return ""
    return f"[{address}]" if ":" in address else address
