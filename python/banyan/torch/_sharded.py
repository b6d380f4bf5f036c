"""A DTensor's rows at this rank."""

from torch.distributed.tensor import DTensor, Replicate, Shard

from banyan._publisher import Slice


def own_rows(tensor: DTensor) -> Slice:
    """FSDP's own layout costs nothing. All ranks first bring any other into that form."""
    kept = [
        each if type(each) is Shard and each.dim == 0 else Replicate() for each in tensor.placements
    ]
    if kept != list(tensor.placements):
        tensor = tensor.redistribute(placements=kept)
    first, rows = 0, tensor.shape[0] if tensor.ndim > 0 else 1
    for axis, placement in enumerate(kept):
        if isinstance(placement, Shard):
            each = -(-rows // tensor.device_mesh.size(axis))
            before = min(rows, each * tensor.device_mesh.get_local_rank(axis))
            first, rows = first + before, min(each, rows - before)
    return Slice(tensor.to_local(), tensor.shape, first)
