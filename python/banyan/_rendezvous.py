"""Lets a job's ranks agree on something before they have a scheduler."""

import atexit
import hashlib
import json
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from threading import Event, Thread
from typing import Any, Protocol

from banyan import _keeper
from banyan._errors import BanyanError, InvalidArgumentError, TimedOutError
from banyan._host import own_process

# Together these variables tell one launch from all others.
_LAUNCH_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
_MPI_RANKS = ("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK")
_PROXY_FLAGS = (b"--control-port", b"--upstream-host", b"--upstream-port")
_FIRST_NOTICE_S = 5


def boot_id() -> str:
    """Returns an id that is the same for all processes under one running kernel."""
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def digest(*parts: object) -> str:
    """Returns a short hash of the parts, which is safe in a file's name."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def private_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.mkdir(mode=0o700)
    facts = path.lstat()
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid() or facts.st_mode & 0o077:
        raise BanyanError(f"{path} is not a folder of this user's alone")
    return path


def polls(seconds: float, sleep: Callable[[float], None] = time.sleep) -> Iterator[None]:
    """Yields at once, and then ever more slowly until the time is over."""
    pause = 0.001
    yield
    while seconds > 0:
        began = time.monotonic()
        sleep(pause)
        pause = min(1.2 * pause, 0.02)
        yield
        # A longer turn means that the process was suspended, which is nobody else's fault.
        seconds -= min(time.monotonic() - began, 1)


@contextmanager
def _noticing(rank: int, awaited: Callable[[], str]) -> Iterator[None]:
    """Says what the block waits for once that takes long, and whenever that time has doubled."""
    over = Event()

    def speak() -> None:
        said, due = 0, _FIRST_NOTICE_S
        while not over.wait(due - said):
            sys.stderr.write(f"banyan: rank {rank} has waited {due}s for {awaited()}\n")
            said, due = due, 2 * due

    speaker = Thread(target=speak, daemon=True)
    speaker.start()
    try:
        yield
    finally:
        over.set()
        speaker.join()


def launchers_process() -> list[int]:
    """Returns the identity of the launcher's process on this host, or else of this process."""
    process = own_process()
    for marker in ("TORCHELASTIC_RUN_ID", *_MPI_RANKS, "SLURM_STEP_ID"):
        if marker not in os.environ:
            continue
        # There may be scripts between the two, which have the launcher's variables as well.
        while _started_with(process[0], marker) and (parent := _keeper.identify(process[1])):
            process = parent
        break
    return process


def _started_with(pid: int, variable: str) -> bool:
    try:
        return f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return False


def _launch_name() -> str:
    """Returns a name that is the same at all ranks of one launch, and at no others."""
    parts: list[object] = [os.environ.get(name) for name in _LAUNCH_VARIABLES]
    if "OMPI_COMM_WORLD_RANK" not in os.environ and "PMI_RANK" in os.environ:
        # MPICH names no job, but its proxy on every host is told where mpiexec listens.
        proxy = launchers_process()
        words = Path(f"/proc/{proxy[0]}/cmdline").read_bytes().split(b"\0")
        address = [value for flag, value in pairwise(words) if flag in _PROXY_FLAGS]
        parts.append(address or ("SLURM_STEP_ID" not in os.environ and proxy))
    return digest(*parts)


class Board(Protocol):
    advice: str  # This text ends the message that a rank has not come.

    def put(self, key: str, text: str) -> None: ...
    def get(self, key: str) -> str | None: ...


class StoreBoard:
    advice = ""

    def __init__(self, store: Any) -> None:
        self._store = store

    def put(self, key: str, text: str) -> None:
        self._store.set(f"banyan/{key}", text)

    def get(self, key: str) -> str | None:
        key = f"banyan/{key}"
        return self._store.get(key).decode() if self._store.check([key]) else None


class FolderBoard:
    advice = (
        ". Without PyTorch's store, all hosts must share the home folder, or BANYAN_RENDEZVOUS_DIR"
    )

    def __init__(self, removes: bool) -> None:
        try:
            base = (
                os.environ.get("BANYAN_RENDEZVOUS_DIR") or Path.home() / ".cache/banyan/rendezvous"
            )
            self._folder = private_folder(Path(base) / _launch_name())
        except (OSError, RuntimeError) as error:
            raise BanyanError(
                f"the ranks have no folder to meet in ({error}); "
                "set BANYAN_RENDEZVOUS_DIR to one that all hosts share and can write"
            ) from None
        if removes:
            owner = os.getpid()
            atexit.register(lambda: os.getpid() == owner and shutil.rmtree(self._folder, True))

    def put(self, key: str, text: str) -> None:
        draft = self._folder / secrets.token_hex(8)
        draft.write_text(text)
        draft.replace(self._folder / key)

    def get(self, key: str) -> str | None:
        try:
            # Opening the folder makes an NFS client look again for a name that it has missed.
            os.close(os.open(self._folder, os.O_RDONLY))
            return (self._folder / key).read_text()
        except FileNotFoundError:
            return None


_boards: dict[bool, Board] = {}  # The key is whether the rank is rank 0.


def _launchers_store(rank: int, timeout: float) -> Any:
    from torch.distributed.rendezvous import rendezvous

    place = f"PyTorch's store at {os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    awaited = f"all {os.environ['WORLD_SIZE']} ranks to reach {place}" if rank == 0 else place
    try:
        with _noticing(rank, lambda: awaited):
            return next(rendezvous("env://", timeout=timedelta(seconds=timeout)))[0]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        kind = TimedOutError if "timed out" in cause.lower() else BanyanError
        raise kind(f"rank {rank} gave up waiting for {awaited}: {cause}") from None


def _open_board(rank: int, timeout: float) -> Board:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_initialized():
        return StoreBoard(distributed.distributed_c10d._get_default_store())
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return StoreBoard(_launchers_store(rank, timeout))
    if any(name in os.environ for name in ("SLURM_PROCID", *_MPI_RANKS)):
        return FolderBoard(removes=rank == 0)
    raise InvalidArgumentError(
        "the ranks cannot find each other: set BANYAN_SCHEDULER, or start them with torchrun, "
        "srun, mpirun or `banyan run`"
    )


class Meeting:
    """A Meeting is one rendezvous: rank 0 hears from all ranks, and tells them its verdict.

    A board may hold all that an earlier attempt wrote. So rank 0 hears only answers to its own new
    call, and the others take only a verdict that names their own new answer.
    """

    def __init__(
        self, topic: str, rank: int, ranks: int, timeout: float, board: Board | None = None
    ) -> None:
        self._topic, self._rank, self._ranks, self._timeout = topic, rank, ranks, timeout
        self._board = board
        self._awaited = "rank 0 to come"

    def hold(self, mine: Any, decide: Callable[[list[Any]], Any]) -> Any:
        """Returns what `decide` makes of all ranks' `mine`. Both must be JSON values."""
        if self._ranks == 1:
            return decide([mine])
        leads = self._rank == 0
        if self._board is None and leads not in _boards:
            _boards[leads] = _open_board(self._rank, self._timeout)
        board = self._board or _boards[leads]
        with _noticing(self._rank, lambda: self._awaited + board.advice):
            return self._lead(board, mine, decide) if leads else self._attend(board, mine)

    def _lead(self, board: Board, mine: Any, decide: Callable[[list[Any]], Any]) -> Any:
        call = secrets.token_hex(8)
        board.put(self._topic, call)
        heard: dict[int, Any] = {0: ["", mine]}
        missing = list(range(1, self._ranks))
        verdict: dict[str, Any] = {"error": "rank 0 was interrupted"}
        try:
            for _ in polls(self._timeout):
                heard |= {
                    r: json.loads(text) for r in missing if (text := board.get(f"{call}-{r}"))
                }
                if not (missing := [rank for rank in missing if rank not in heard]):
                    self._awaited = "its daemons to start"
                    verdict = {"value": decide([heard[rank][1] for rank in sorted(heard)])}
                    return verdict["value"]
                self._awaited = f"ranks {missing[:16]} to come"
            raise TimedOutError(
                f"ranks {missing[:16]} did not come within {self._timeout:g} s{board.advice}"
            )
        except BanyanError as error:
            verdict = {"error": str(error)}
            raise
        finally:
            verdict["answers"] = [answer for answer, _ in heard.values()]
            board.put(f"{call}-verdict", json.dumps(verdict))
            # After an error this process may exit, and take the board with it.
            for _ in polls(2) if "error" in verdict else ():
                if not any(board.get(f"{call}-{rank}") for rank in heard if rank > 0):
                    break

    def _attend(self, board: Board, mine: Any) -> Any:
        answer = secrets.token_hex(8)
        answered = None
        # Rank 0 knows better who is missing, so it gives up first.
        for _ in polls(self._timeout + 2):
            text = board.get(f"{answered}-verdict") if answered else None
            if text is not None and answer in (verdict := json.loads(text))["answers"]:
                if "error" in verdict:
                    with suppress(OSError, RuntimeError):
                        board.put(f"{answered}-{self._rank}", "")
                    raise BanyanError(f"rank 0 could not start the job: {verdict['error']}")
                return verdict["value"]
            if (call := board.get(self._topic)) not in (None, answered):
                board.put(f"{call}-{self._rank}", json.dumps([answer, mine]))
                answered = call
                self._awaited = "rank 0 to hear from all ranks; its output says who is missing"
        raise TimedOutError(f"rank 0 did not answer within {self._timeout:g} s{board.advice}")
