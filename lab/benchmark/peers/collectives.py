"""A peer's rank, timed as `banyan worker bench` is. Arguments: BYTES OP=ROUNDS...

Every round has fresh data and every element is checked, both between barriers and outside the
timed part. An all-reduce only sums, which spares the peer the division that Banyan does.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Group:
    rank: int
    ranks: int
    barrier: Callable[[], object]
    broadcast: Callable[[np.ndarray], object]  # The broadcast is from rank 0, in place.
    allreduce: Callable[[np.ndarray], object]  # The all-reduce works in place.


def report_round(
    op: str, number: int, rank: int, verified: bool, start_s: float, end_s: float
) -> None:
    report = {"op": op, "round": number, "rank": rank, "verified": verified}
    # The line goes in one write, because all ranks share standard output.
    os.write(1, (json.dumps(report | {"start_s": start_s, "end_s": end_s}) + "\n").encode())


def run_round(group: Group, op: str, number: int, values: np.ndarray) -> None:
    common = np.random.default_rng(number).random(values.size, dtype=np.float32)
    np.add(common, group.rank, out=values)
    operation = {"broadcast": group.broadcast, "allreduce": group.allreduce}[op]
    group.barrier()
    start_s = time.time()
    operation(values)
    end_s = time.time()
    group.barrier()
    if op == "broadcast":
        verified = np.array_equal(values, common)
    else:
        verified = np.allclose(values, group.ranks * common + sum(range(group.ranks)), rtol=1e-5)
    report_round(op, number, group.rank, bool(verified), start_s, end_s)


def run_rounds(group: Group) -> None:
    values = np.empty(int(sys.argv[1]) // 4, dtype=np.float32)
    for request in sys.argv[2:]:
        op, _, rounds = request.partition("=")
        for number in range(int(rounds)):
            run_round(group, op, number, values)
    group.barrier()
