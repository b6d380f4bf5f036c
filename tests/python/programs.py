"""Random training programs, made of what people do. Each runs the same under any wrapping."""

import copy
import io
import random
from contextlib import nullcontext

import torch
from torch import nn
from torch.optim import lr_scheduler

STEPS = 12


class Net(nn.Module):
    """Each rank uses `sometimes` in some steps only."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh())
        self.head = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 2))
        self.sometimes = nn.Parameter(torch.randn(2))

    def forward(self, inputs):
        return self.head(self.body(inputs)) + (self.sometimes if inputs[0, 0] > 0.5 else 0)


# A small eps would turn the rounding of tiny gradients into whole steps.
OPTIMIZERS = [
    lambda groups: torch.optim.SGD(groups, 0.05),
    lambda groups: torch.optim.SGD(groups, 0.05, dampening=0.25, weight_decay=0.01),
    lambda groups: torch.optim.SGD(groups, 0.05, momentum=0.8, dampening=0.25),
    lambda groups: torch.optim.SGD(groups, 0.05, momentum=0.8, nesterov=True),
    lambda groups: torch.optim.Adam(groups, 0.01, eps=1e-3, weight_decay=0.01),
    lambda groups: torch.optim.AdamW(groups, 0.01, eps=1e-3),
]
SCHEDULES = [
    lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1),
    lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 3)),
    lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=2 * STEPS),
]


class Program:
    """`wrapping` has `optimizer(inner, model)`, `model(model)` and `no_sync(net, optimizers)`."""

    def __init__(self, seed, rank, wrapping):
        self.random, self.rank, self.wrapping = random.Random(seed), rank, wrapping
        self.seen, self.done, self.saved = [], [], []
        self.data = torch.Generator().manual_seed(100 * seed + rank)
        torch.manual_seed(100 * seed + rank)
        self.model = Net()
        self.weights = list(self.model.parameters())
        split = self.random.choice([len(self.weights), 3])
        self.optimizers, self.schedules, self.on_shards = [], [], []
        for index, own in enumerate(filter(None, [self.weights[:split], self.weights[split:]])):
            groups = [{"params": own[:2]}, {"params": own[2:], "weight_decay": 0.05}]
            inner = self.random.choice(OPTIMIZERS)(groups)
            make_schedule, early = self.random.choice(SCHEDULES), self.random.random() < 0.5
            schedule = make_schedule(inner) if early else None
            # A second optimizer may be a plain one, at every rank.
            wrapped = index == 0 or self.random.random() < 0.6
            optimizer = wrapping.optimizer(inner, self.model) if wrapped else inner
            self.optimizers.append(optimizer)
            self.schedules.append(schedule or make_schedule(optimizer))
            self.on_shards += own if wrapped else []
        self.net = wrapping.model(self.model)
        self.views = {
            "state": self.model.state_dict(),
            "data": [each.data for each in self.weights],
        }
        self.kept_moments = []
        self.spent = []

    def run(self):
        for _ in range(STEPS):
            self.some(self.AT_ANY_TIME + self.BETWEEN_STEPS)
            for _ in range(self.random.choice([0, 0, 0, 1, 2])):
                unsynced = self.random.random() < 0.6
                with (
                    self.wrapping.no_sync(self.net, self.optimizers) if unsynced else nullcontext()
                ):
                    self.backward()
            self.backward()
            self.some(self.AT_ANY_TIME + self.WITH_GRADIENTS)
            for optimizer, schedule in zip(self.optimizers, self.schedules, strict=True):
                if self.random.random() < 0.15:
                    self.done.append("skip")
                    continue
                optimizer.step()
                schedule.step()
                own = [each for group in optimizer.param_groups for each in group["params"]]
                self.spent += set(own) & set(self.on_shards)
            self.read_views()
            self.some(self.AFTER_A_STEP)
        self.read_views()
        self.note([self.state_of(each) for each in self.optimizers])
        return self.seen

    def some(self, actions):
        for action in self.random.sample(actions, self.random.choice([0, 0, 1, 1, 2])):
            self.done.append(action.__name__)
            action(self)

    def note(self, value):
        self.seen.append((list(self.done), copy.deepcopy(value)))

    def pick(self):
        return self.random.choice(self.weights)

    def backward(self):
        self.done.append("backward")
        loss = (self.net(torch.randn(8, 5, generator=self.data)) - 1).square().mean()
        self.wrapping.before_backward(self.spent)
        self.spent = []
        loss.backward()

    @staticmethod
    def state_of(optimizer):
        saved = optimizer.state_dict()
        return saved["state"], [
            {key: each for key, each in group.items() if isinstance(each, float | list)}
            for group in saved["param_groups"]
        ]

    def read_views(self):
        self.note(
            [
                self.weights,
                self.views["data"],
                self.views["state"]["head.0.weight"],
                self.kept_moments,
            ]
        )
        if self.rank == 0:
            self.note(list(self.model.buffers()))

    def read_gradients(self):
        if self.rank == 0:
            self.note([each.grad for each in self.weights])

    def clip_norm(self):
        self.note(nn.utils.clip_grad_norm_(self.weights, self.random.choice([0.05, 100])))

    def clip_values(self):
        nn.utils.clip_grad_value_(self.weights, 0.02)

    def clip_through_data(self):
        if (gradient := self.pick().grad) is not None:
            gradient.data.clamp_(-0.01, 0.03)

    def scale_a_gradient(self):
        weight, factor = self.pick(), self.random.choice([0, 0.3, -1, 7])
        if weight.grad is not None:
            weight.grad = weight.grad * factor

    def replace_a_gradient(self):
        weight = self.pick()
        weight.grad = self.random.choice([None, 0.1 * weight.detach().sign()])

    def zero_gradients(self):
        self.random.choice([self.model, *self.optimizers]).zero_grad(self.random.random() < 0.6)

    def write_through_data(self):
        self.pick().data.clamp_(-0.3, 0.3)

    def write_through_a_view(self):
        self.random.choice(self.views["data"]).numpy()[0] *= 0.5

    def write_in_place(self):
        with torch.no_grad():
            self.pick().mul_(0.9)

    def swap_weights_in_and_out(self):
        weight = self.pick()
        if self.rank == 0:
            before = weight.data.clone()
            weight.data.zero_()
            weight.data.copy_(before)

    def change_a_setting(self):
        group = self.random.choice(self.random.choice(self.optimizers).param_groups)
        group["lr"] *= self.random.choice([0.5, 1.5])
        group["weight_decay"] = self.random.choice([0.0, 0.1])
        momentum = self.random.choice([0.0, 0.5, 0.9])
        group.update({"betas": (momentum, 0.9)} if "betas" in group else {"momentum": momentum})

    def freeze_or_thaw(self):
        weight = self.random.choice(self.weights[:-1])
        weight.requires_grad_(not weight.requires_grad)

    def save(self):
        file = io.BytesIO()
        torch.save(
            [dict(self.model.named_parameters()), *(each.state_dict() for each in self.optimizers)],
            file,
        )
        self.saved.append(file.getvalue())

    def save_at_one_rank(self):
        optimizer = self.random.choice(self.optimizers)
        if self.random.randrange(2) == self.rank:
            self.note(self.state_of(optimizer))

    def load(self):
        if not self.saved:
            return
        weights, *states = torch.load(io.BytesIO(self.random.choice(self.saved)))
        if self.random.random() < 0.8:
            self.model.load_state_dict(weights, strict=False)
        for optimizer, state in zip(self.optimizers, states, strict=True):
            if self.random.random() < 0.8:
                optimizer.load_state_dict(state)
        self.kept_moments = []

    def use_the_state(self):
        optimizer, use = self.random.choice(self.optimizers), self.random.randrange(3)
        entry = optimizer.state.get(self.random.choice(optimizer.param_groups[0]["params"]), {})
        moment = entry.get("exp_avg", entry.get("momentum_buffer"))
        self.note(moment)
        if use == 0:
            optimizer.state.clear()
            self.kept_moments = []
        elif moment is not None:
            self.kept_moments.append(moment.mul_(use / 2))

    AT_ANY_TIME = (
        *(write_through_data, write_through_a_view, write_in_place, swap_weights_in_and_out),
        *(change_a_setting, save, save, save_at_one_rank, load, use_the_state),
    )
    BETWEEN_STEPS = (freeze_or_thaw, freeze_or_thaw, zero_gradients)
    WITH_GRADIENTS = (
        *(read_gradients, clip_norm, clip_norm, clip_values, clip_through_data),
        *(scale_a_gradient, replace_a_gradient),
    )
    AFTER_A_STEP = (read_gradients, zero_gradients, zero_gradients)
