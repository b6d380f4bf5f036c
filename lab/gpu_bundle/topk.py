"""Prints the seconds that torch.topk takes to choose 1% of argv[1] Mi values on a GPU."""

import sys
import time
from statistics import median

import torch

RUNS = 9


def main() -> None:
    count = int(sys.argv[1]) << 20
    # Neither the magnitudes nor any feedback are timed, which favours PyTorch.
    magnitudes = torch.randn(count, device="cuda").abs()
    times = []
    for _ in range(RUNS + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        torch.topk(magnitudes, count // 100, sorted=False)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(median(times[1:]))


if __name__ == "__main__":
    main()
