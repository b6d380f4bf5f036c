"""Models as layers in a row, each with what makes a batch of noise, for examples/pipeline.py."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn

from lab.benchmark.peers.resnet import resnet18

Model = tuple[nn.Sequential, Callable[[int], tuple[torch.Tensor, torch.Tensor]]]

PIXELS = 112
TOKENS = 128
VOCABULARY = 50_257
WIDTH = 768


def resnet() -> Model:
    def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.rand(size, 3, PIXELS, PIXELS), torch.randint(1000, (size,))

    return resnet18(), batch


class Embeddings(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.zeros(1024, WIDTH))
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        values: torch.Tensor = self.tokens(tokens)
        return values + self.positions[: tokens.shape[1]]


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inward = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.outward = nn.Linear(WIDTH, WIDTH)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        query, key, value = self.inward(values).unflatten(-1, (3, 12, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return torch.add(values, self.outward(heads.transpose(1, 2).flatten(2)))


class Perceptron(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        wide = 4 * WIDTH
        self.path = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, wide), nn.GELU("tanh"), nn.Linear(wide, WIDTH)
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.add(values, self.path(values))


def gpt2() -> Model:
    """Returns the smallest GPT-2 (Radford et al., 2019), with random weights."""
    embeddings = Embeddings()
    layers: OrderedDict[str, nn.Module] = OrderedDict(embeddings=embeddings)
    for block in range(12):
        layers |= {f"attention{block}": Attention(), f"perceptron{block}": Perceptron()}
    scores = nn.Linear(WIDTH, VOCABULARY, bias=False)
    scores.weight = embeddings.tokens.weight
    layers["head"] = nn.Sequential(nn.LayerNorm(WIDTH), scores)
    model = nn.Sequential(layers)
    assert sum(each.numel() for each in model.parameters()) == 124_439_808

    def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = torch.randint(VOCABULARY, (size, TOKENS + 1))
        return tokens[:, :-1], tokens[:, 1:]

    return model, batch
