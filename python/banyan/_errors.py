"""The exceptions, one for each code of the C++ client's Status."""

from typing import NoReturn


class BanyanError(RuntimeError):
    """The join was refused, or the job has failed. Also the base of the others."""


class InvalidArgumentError(BanyanError, ValueError):
    """This call or option is wrong. The job, if there is one, goes on."""


class PermissionDeniedError(BanyanError):
    """BANYAN_TOKEN differs from the scheduler's."""


class TimedOutError(BanyanError):
    """Somebody was missing for too long."""


class RewoundError(BanyanError):
    """The job has gone on, or back, without this worker. Declare again."""


class TableFullError(BanyanError):
    """The round has ended, but some new keys got no row. The job goes on."""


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
