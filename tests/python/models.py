"""Small models, and plain DDP on Gloo to compare with."""

from contextlib import nullcontext

import torch
import torch._dynamo  # Optimizers import it, and forked ranks should find it loaded.
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

torch.set_num_threads(1)


class ConvNet(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.Tanh()),
            *(nn.Conv2d(16, 15, 3, bias=False), nn.BatchNorm2d(15), nn.Tanh()),
            *(nn.Flatten(), nn.Linear(15 * 16, 7)),
        )

    @staticmethod
    def batch():
        return torch.randn(8, 3, 8, 8), torch.randint(7, (8,))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        nn.init.normal_(self.embedding.weight, std=0.2)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True) for _ in range(2))
        )
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens))).transpose(1, 2)

    @staticmethod
    def batch():
        return torch.randint(50, (4, 6)), torch.randint(50, (4, 6))


KEYS = 60


def keyed_batch(step, rank):
    generator = torch.Generator().manual_seed(10 * step + rank)
    keys = torch.randint(KEYS, (8, 3), generator=generator)
    return keys, torch.randn(8, 1, generator=generator)


def raw(tensors):
    return {
        name: (each.dtype, each.shape, each.contiguous().view(-1).view(torch.uint8).tolist())
        for name, each in tensors
    }


def new_model(kind, rank):
    """Every rank starts differently."""
    torch.manual_seed(rank)
    return kind()


def line(weight, rate=1, momentum=0):
    """One weight, and its optimizer. The gradient of the output is the input."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, weight)
    return model, torch.optim.SGD(model.parameters(), rate, momentum)


def loss_of(model, kind, rank, number):
    torch.manual_seed(1000 + 16 * number + rank)
    inputs, labels = kind.batch()
    return nn.functional.cross_entropy(model(inputs), labels)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-3)


def adamw(model):
    """In two groups. A small eps would turn the rounding of tiny gradients into whole steps."""
    matrices = [each for each in model.parameters() if each.ndim > 1]
    rest = [each for each in model.parameters() if each.ndim <= 1]
    groups = [{"params": matrices}, {"params": rest, "lr": 2e-3, "weight_decay": 0}]
    return torch.optim.AdamW(groups, lr=5e-3, eps=1e-4)


def ddp(model, **options):
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    return DistributedDataParallel(model, bucket_cap_mb=0.01, **options)


def train(model, optimizer, kind, rank, *, steps=20, passes=1, clip=None, scaler=None, spoil=None):
    """`spoil` is a step at which rank 1 overflows. Returns the loss scale after each step."""
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    no_sync = model.no_sync if hasattr(model, "no_sync") else getattr(optimizer, "no_sync", None)
    scales = []
    for step in range(steps):
        optimizer.zero_grad()
        for index in range(passes):
            with no_sync() if index + 1 < passes else nullcontext():
                loss = loss_of(model, kind, rank, step * passes + index) / passes
                scaler.scale(loss * (torch.inf if (step, rank) == (spoil, 1) else 1)).backward()
        if clip is not None:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        scales.append(scaler.get_scale())
    return scales


def assert_same_state(model, reference, rank):
    """DDP leaves the last forward pass in other ranks' buffers, so rank 0's are compared."""
    ours, theirs = model.state_dict(), reference.state_dict()
    names = ours.keys() if rank == 0 else dict(model.named_parameters()).keys()
    assert len(names) > 0
    for name in names:
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-4, atol=5e-6, msg=name)


def bits(tensors):
    return [each.detach().contiguous().numpy().tobytes() for each in tensors]
