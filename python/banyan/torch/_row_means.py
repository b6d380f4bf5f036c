"""Gives every rank the mean of all ranks' gradients for the rows that any of them has used.

The ranks first learn each other's keys, and then all-reduce a matrix with a row for each. So every
link carries each row once, as for a dense gradient. All of it travels in scratch tensors.
"""

from collections.abc import Sequence

import torch

from banyan._declaration import Scratch
from banyan.torch._job import Job
from banyan.torch._rows import Rows
from banyan.torch._tensors import host_zeros

# Any multiple of the smallest size, up to the sum of all, fills some of these sizes exactly.
_SIZES = [1 << power for power in range(20, 5, -1)]
_SHIFTS = (0, 16, 32, 48)


def scratch_for_rows() -> dict[str, Scratch]:
    return {f"banyan.rows.{size}": Scratch(host_zeros(1).expand(size)) for size in _SIZES}


def mean_rows(job: Job, own: Sequence[Rows | None], widths: Sequence[int]) -> list[Rows | None]:
    """Every rank calls it, with each table's gradient. A mean is None where no rank has one."""
    while (keys := _all_keys(job, own)) is None:
        pass  # A rank has dropped out, which each can do only once without coming back.
    dense = [
        host_zeros(0 if each is None else len(each), width)
        for each, width in zip(keys, widths, strict=True)
    ]
    for all_keys, rows, matrix in zip(keys, own, dense, strict=True):
        if all_keys is not None and rows is not None:
            rows.over(all_keys, matrix)
    means = _all_reduce(job, torch.cat([each.view(-1) for each in dense]))
    parts = means.split([each.numel() for each in dense])
    return [
        None if each is None else Rows(each, part.view_as(matrix))
        for each, part, matrix in zip(keys, parts, dense, strict=True)
    ]


def _all_keys(job: Job, own: Sequence[Rows | None]) -> list[torch.Tensor | None] | None:
    """Gathers all ranks' keys for each table, or None where a rank has dropped out meanwhile."""
    rank, tables = job.worker.rank, len(own)
    # A count is one more than the number of keys, and 0 where there is no gradient.
    counts = torch.tensor([0 if each is None else len(each.keys) + 1 for each in own], device="cpu")
    gathered = _all_gather(job, counts, rank * tables, job.worker.workers * tables, whole=False)
    if gathered is None:
        return None
    sizes = (gathered - 1).clamp_(min=0)
    mine = torch.cat([Rows.none(0).keys, *(each.keys for each in own if each is not None)])
    keys = _all_gather(job, mine, int(sizes[: rank * tables].sum()), int(sizes.sum()), whole=True)
    if keys is None:
        return None
    parts = keys.split(sizes.tolist())
    return [
        torch.cat(parts[table::tables]).unique() if gathered[table::tables].any() else None
        for table in range(tables)
    ]


def _all_gather(
    job: Job, own: torch.Tensor, first: int, total: int, *, whole: bool
) -> torch.Tensor | None:
    """Each rank fills its own places among `total` 64-bit numbers. Unless `whole`, some may stay 0.

    A number travels as four 16-bit digits between two 1s, which show what the mean has divided it
    by. Where a rank drops out, that differs from chunk to chunk, and all ranks get None.
    """
    digits = host_zeros(total, len(_SHIFTS) + 2)
    ones = torch.ones_like(own)
    digits[first : first + len(own)] = torch.stack(
        [ones, *((own >> shift) & 0xFFFF for shift in _SHIFTS), ones], dim=1
    )
    digits = _all_reduce(job, digits.view(-1)).view_as(digits)
    marks = digits[:, [0, -1]]
    share = marks.max() if total > 0 else 1
    even = (marks - share).abs() <= 2e-6 * share
    if not (even if whole else even | (marks == 0).all(1, keepdim=True)).all():
        return None
    numbers = (digits[:, 1:-1] / share).round_().long()
    return sum(
        (numbers[:, index] << shift for index, shift in enumerate(_SHIFTS)),
        torch.zeros_like(numbers[:, 0]),
    )


def _all_reduce(job: Job, values: torch.Tensor) -> torch.Tensor:
    padded = torch.nn.functional.pad(values, (0, -len(values) % _SIZES[-1]))
    for rest in padded.split(sum(_SIZES)) if len(padded) > 0 else ():
        sizes = [size for size in _SIZES if len(rest) & size]
        with job.auxiliary_round(["a backward pass", f"{len(values)} numbers for its tables"]):
            for size, part in zip(sizes, rest.split(sizes), strict=True):
                job.worker.all_reduce(f"banyan.rows.{size}", part)
    return padded[: len(values)]
