"""The parts of a DTensor that this rank has, found with no collective."""

from collections.abc import Iterator
from itertools import accumulate, product

from torch.distributed.tensor import DTensor, Shard

from banyan._errors import refusal
from banyan._pieces import Part


def own_parts(name: str, tensor: DTensor) -> Iterator[Part]:
    mesh = tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return
    # Each dimension has the stretches of its indices that this rank holds, in their local order.
    held = [[range(extent)] for extent in tensor.shape]
    for axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            continue
        # FSDP over tensor parallelism gives a strided shard, which has a split factor.
        if type(placement) is not Shard and not hasattr(placement, "split_factor"):
            raise refusal(name, f"it is placed as {placement}; redistribute it first")
        dimension = getattr(placement, "dim")  # noqa: B009
        splits = int(getattr(placement, "split_factor", 1))
        held[dimension] = [
            stretch
            for split in range(splits)
            for stretch in _chunk(
                _chunk(held[dimension], split, splits), coordinate[axis], mesh.size(axis)
            )
        ]
    local = tensor.to_local()
    if local.numel() == 0:
        yield Part(local, tensor.shape, [0] * tensor.ndim)
        return
    if [sum(map(len, each)) for each in held] != list(local.shape):
        raise refusal(name, f"its local shape {list(local.shape)} does not fit its placements")
    located = [zip(each, accumulate(map(len, each)), strict=True) for each in held]
    for block in product(*located):
        values = local[tuple(slice(end - len(stretch), end) for stretch, end in block)]
        yield Part(values, tensor.shape, [stretch.start for stretch, _ in block])


def _chunk(stretches: list[range], index: int, count: int) -> list[range]:
    """Returns chunk `index` of `count` chunks of the indices, as `torch.chunk` cuts them."""
    size = -(-sum(map(len, stretches)) // count)
    first, chunk = index * size, []
    for stretch in stretches:
        chunk.append(stretch[max(first, 0) : max(first + size, 0)])
        first -= len(stretch)
    return [each for each in chunk if each]
