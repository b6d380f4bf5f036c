"""The exceptions, one for each code of the C++ client's Status."""

from typing import NoReturn


class BanyanError(RuntimeError):
    """The base of Banyan's exceptions. Raised directly when a join is refused or the job fails."""


class InvalidArgumentError(BanyanError, ValueError):
    """An argument or option is wrong. The job, if there is one, goes on."""


class PermissionDeniedError(BanyanError):
    """This process's BANYAN_TOKEN differs from the scheduler's."""


class TimedOutError(BanyanError):
    """A wait for another process, or for new weights, has outlasted its timeout."""


class RewoundError(BanyanError):
    """The job went back to a checkpoint, or on without this worker. Declare again, or restart."""


class TableFullError(BanyanError):
    """A table had no room for some new keys. The round has ended, and the job goes on."""


_BY_CODE = {
    1: InvalidArgumentError,
    2: PermissionDeniedError,
    3: TimedOutError,
    5: RewoundError,
    6: TableFullError,
}


def raise_for(code: int, message: bytes) -> NoReturn:
    raise _BY_CODE.get(code, BanyanError)(message.decode(errors="backslashreplace"))


def raise_in_child() -> NoReturn:
    raise BanyanError(
        "a forked child cannot use its parent's connection to Banyan; "
        "get what the child needs before forking"
    )


def refusal(tensor: str, why: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"tensor {tensor!r}: {why}")
