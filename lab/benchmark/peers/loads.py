"""A rank that puts a very large table or tensor through a job. Rank 0 prints the job's status.

loads.py rows ROWS_A_ROUND ROUNDS   All push the same keys, which are new in every round.
loads.py tensor|local ELEMENTS ROUNDS
"""

import subprocess
import sys

import numpy as np

import banyan
from banyan._options import PROGRAM

WIDTH = 4


def push_rows(worker: banyan.Worker, count: int, rounds: int) -> bool:
    worker.declare({"t": banyan.Table(WIDTH)}, banyan.Sgd(1))
    gradients = np.full((count, WIDTH), 2 * worker.rank + 1, np.float32)
    for first in range(0, rounds * count, count):
        worker.push_rows("t", np.arange(first, first + count), gradients)
        worker.end_round().wait()
    keys = np.arange(0, rounds * count, rounds * count // 1_000_000)
    rows = np.empty((len(keys), WIDTH), np.float32)
    worker.lookup("t", keys, rows).wait()
    return bool((rows == -worker.workers).all())


def step_tensor(worker: banyan.Worker, count: int, rounds: int, local: bool) -> bool:
    weights = np.zeros(count, np.float32)
    gradient = np.ones(count, np.float32)
    worker.declare({"w": banyan.Tensor(weights, local=local)}, banyan.Sgd(1))
    for _ in range(rounds):
        if local:
            weights -= gradient
            worker.merge("w", weights)
        else:
            worker.push("w", gradient)
            worker.pull("w", weights)
        worker.end_round().wait()
    worker.make_round_exact()
    worker.push("w", gradient)
    worker.pull("w", weights)
    worker.end_round().wait()
    return bool((weights == -rounds - 1).all())


def main(kind: str, count: str, rounds: str) -> None:
    with banyan.join() as worker:
        if kind == "rows":
            right = push_rows(worker, int(count), int(rounds))
        else:
            right = step_tensor(worker, int(count), int(rounds), kind == "local")
        if not right:
            sys.exit("a result is wrong")
        worker.barrier().wait()
        if worker.rank == 0:
            subprocess.run([PROGRAM, "status", "--json"], check=True)
        worker.barrier().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
