"""Fits y = 3x - 1 with NumPy alone, with the optimizer on Banyan's parameter servers.

banyan run -n 4 -- python examples/linear_regression.py
"""

import numpy as np

import banyan

weights = np.zeros(2, np.float32)

with banyan.join() as worker:
    worker.declare({"w": weights}, banyan.Sgd(learning_rate=0.1))
    while worker.round < 100:
        x = np.random.default_rng([worker.round, worker.rank]).normal(size=32)
        error = weights[0] * x + weights[1] - (3 * x - 1)
        worker.pull("w", weights)
        worker.push("w", np.array([2 * (error * x).mean(), 2 * error.mean()], np.float32))
        worker.end_round().wait()

    if worker.rank == 0:
        print(f"y = {weights[0]:.2f} x {weights[1]:+.2f}")
