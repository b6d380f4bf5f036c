"""Takes a job's token from rank 0 to the other ranks, over a store that strangers may read."""

import hashlib
import os
import secrets
from pathlib import Path
from typing import Any

from banyan import _native
from banyan._errors import BanyanError
from banyan._host import temporary_folder
from banyan._rendezvous import boot_id, digest

_BASE_POINT = (9).to_bytes(32, "little")


class Courier:
    """A Courier serves one rendezvous. Ranks that share a temporary folder use a private file.

    For the others, rank 0 masks the token with a secret that it shares with each by X25519.
    """

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(32)
        temporary = temporary_folder()
        facts = temporary.stat()
        self.address = {
            "key": _native.x25519(self._secret, _BASE_POINT).hex(),
            "files": digest(boot_id(), os.getuid(), temporary, facts.st_dev, facts.st_ino),
        }

    def wrap(self, file: Path, token: str, addresses: list[dict[str, str]]) -> dict[str, Any]:
        """`file` is private, and holds the token, which has 64 hexadecimal digits."""
        if all(each["files"] == self.address["files"] for each in addresses):
            return {"file": str(file)}
        masked = [self._mask(token, each["key"]) for each in addresses]
        return {"key": self.address["key"], "masked": masked}

    def unwrap(self, parcel: dict[str, Any], rank: int) -> str:
        if "file" not in parcel:
            return self._mask(parcel["masked"][rank], parcel["key"])
        try:
            return Path(parcel["file"]).read_text()
        except FileNotFoundError:
            raise BanyanError("rank 0's daemons have ended; its output says why") from None

    def _mask(self, token: str, key: str) -> str:
        """XORs the token with the secret shared with `key`'s owner. A second call undoes that."""
        pad = hashlib.sha256(_native.x25519(self._secret, bytes.fromhex(key))).hexdigest()
        return f"{int(token, 16) ^ int(pad, 16):064x}"
