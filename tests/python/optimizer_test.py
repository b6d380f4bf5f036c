import copy
import multiprocessing
import pickle
import weakref
from unittest import mock

import pytest
import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.utils.checkpoint import checkpoint

from banyan.torch import DistributedOptimizer, register
from models import (
    ConvNet,
    Transformer,
    adamw,
    assert_same_state,
    bits,
    ddp,
    line,
    new_model,
    sgd,
    train,
)
from support import eventually, run_ranks


def compare(kind, make_optimizer, *, scaled=False, wrapping=None, options=None, **training):
    """Returns whether it averaged first, and how many steps the shards took."""

    def body(rank):
        model, reference = new_model(kind, rank), ddp(new_model(kind, rank), **(wrapping or {}))
        scalers = [torch.amp.GradScaler("cpu", enabled=scaled) for _ in range(2)]
        inner = make_optimizer(model)
        with DistributedOptimizer(inner, model, **(options or {})) as optimizer:
            ours = train(model, optimizer, kind, rank, scaler=scalers[0], **training)
            theirs = train(
                reference, make_optimizer(reference), kind, rank, scaler=scalers[1], **training
            )
            assert ours == theirs
            assert_same_state(model, reference.module, rank)
            assert not inner.state._entries  # The worker holds none of the state.
            return optimizer.averages_first, optimizer.steps, bits(model.state_dict().values())

    results = run_ranks(body, "aabc")
    assert all(each == results[0] for each in results)
    return results[0][:2]


@pytest.mark.parametrize(("kind", "make_optimizer"), [(ConvNet, sgd), (Transformer, adamw)])
@pytest.mark.parametrize(
    "options", [{}, {"overlap": True}, {"average_first": False, "overlap": True}]
)
def test_it_trains_as_plain_ddp_does(kind, make_optimizer, options):
    assert compare(kind, make_optimizer, options=options) == ("average_first" not in options, 20)


@pytest.mark.parametrize("average_first", [False, True])
def test_gradients_add_up_under_no_sync(average_first):
    options = {"average_first": average_first}
    assert compare(Transformer, sgd, passes=3, options=options) == (average_first, 20)


@pytest.mark.parametrize("options", [{}, {"min_workers": 3, "broadcast_buffers": False}])
def test_clipping_sees_the_mean_gradient(options):
    assert compare(Transformer, adamw, clip=0.1, options=options) == (True, 20)


@pytest.mark.parametrize("spoil", [0, 5])
def test_every_rank_skips_the_step_when_one_overflows(spoil):
    assert compare(Transformer, sgd, scaled=True, spoil=spoil) == (True, 19)


class Awkward(ConvNet):
    """With frozen and unused weights, one that only some ranks use, and channels last."""

    def __init__(self):
        super().__init__()
        self[0].weight.requires_grad_(False)
        self.never, self.sometimes = (nn.Parameter(torch.randn(7)) for _ in range(2))
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs):
        return super().forward(inputs) + (self.sometimes if inputs.sum() > 25 else 0)


@pytest.mark.parametrize("average_first", [False, True])
def test_frozen_unused_and_permuted_weights(average_first):
    options = {"average_first": average_first}
    compare(Awkward, sgd, wrapping={"find_unused_parameters": True}, options=options)


def looks_for_overflow(model, optimizer):
    assert all(each.grad is None or each.grad.isfinite().all() for each in model.parameters())


def clips_through_data(model, optimizer):
    model[0].weight.grad.data.clamp_(-1e3, 1e3)


def moves_a_buffer(model, optimizer):
    next(model.buffers()).add_(0.1)


@pytest.mark.parametrize("between", [looks_for_overflow, clips_through_data, moves_a_buffer])
def test_the_wrapped_optimizers_hooks_run_and_see_what_they_would_under_ddp(between):
    def hooked(model):
        optimizer = sgd(model)
        own = getattr(model, "module", model)
        optimizer.register_step_pre_hook(lambda *_: between(own, optimizer))
        return optimizer

    assert compare(ConvNet, hooked) == (True, 20)


@pytest.mark.parametrize("average_first", [False, True])
def test_a_weight_that_rests_keeps_its_momentum_where_gradients_are_zeroed(average_first):
    def body(rank):
        def last_values(wrap, **options):
            model = nn.ParameterList([torch.ones(1), torch.ones(1)])
            optimizer = wrap(
                torch.optim.SGD(model.parameters(), 0.5, momentum=0.5), model, **options
            )
            for step in range(4):
                optimizer.zero_grad(set_to_none=False)
                (model[0] + (model[1] if step == 1 else 0)).backward()
                optimizer.step()
            return [each.item() for each in model]

        assert last_values(DistributedOptimizer, average_first=average_first) == last_values(
            lambda inner, _: inner
        )

    run_ranks(body, "a")


def test_step_returns_at_once_and_any_use_of_a_weight_waits():
    stepped = multiprocessing.get_context("fork").Event()

    def body(rank):
        model = nn.Linear(3, 1, bias=False)
        nn.init.zeros_(model.weight)
        inner = torch.optim.SGD(model.parameters(), lr=1)
        with DistributedOptimizer(inner, model, average_first=False, overlap=True) as optimizer:
            assert rank == 0 or stepped.wait(60)
            model(torch.full((3,), 1.0 + 2 * rank)).backward()
            assert (model.weight == 0).all()
            optimizer.step()
            optimizer.zero_grad()
            model.zero_grad(set_to_none=False)
            stepped.set()
            kept = copy.deepcopy(model).weight if rank == 1 else torch.cat([model.weight])
            assert kept.tolist() == [[-2] * 3]
            assert type(model.weight) is nn.Parameter

    run_ranks(body, "ab")


def test_others_go_on_with_the_right_divisor_when_a_rank_runs_out_of_batches():
    def body(rank):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        inner = torch.optim.SGD(model.parameters(), lr=1)
        with DistributedOptimizer(inner, model, min_workers=2) as optimizer:
            for _ in range(2 if rank == 0 else 4):
                model(torch.tensor([6.0 * rank])).backward()
                optimizer.step()
        return model.weight.item()

    assert run_ranks(body, "abc") == [-12, -30, -30]


def traffic_of_shard(daemons):
    return daemons.status()["jobs"][0]["shards"][0]


def unscales_and_clips(model):
    for each in model.parameters():
        each.grad.mul_(1 / 3)
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("change", "uploads"),
    [
        (lambda model: None, 1),
        (unscales_and_clips, 1),
        (lambda model: model.weight.grad[5, 7].add_(0.25), 2),
    ],
)
def test_a_gradient_that_was_only_scaled_goes_up_once(daemons, change, uploads, dtype):
    daemons.start_server()

    def body(rank):
        torch.manual_seed(0)
        model = nn.Linear(512, 512, bias=False, dtype=dtype)
        with DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model) as optimizer:
            for _ in range(10):
                model(torch.randn(4, 512, dtype=dtype)).square().mean().backward()
                change(model)
                wanted = model.weight - model.weight.grad
                optimizer.step()
                torch.testing.assert_close(
                    model.weight, wanted, rtol=0, atol=4 * torch.finfo(dtype).eps
                )
            # The initial values go up too. Reports reach the scheduler only now and then.
            size = model.weight.nbytes
            eventually(lambda: traffic_of_shard(daemons)["sent_tensor_bytes"] >= 21 * size)
            return traffic_of_shard(daemons)["received_tensor_bytes"] / size

    assert run_ranks(body, "a") == [pytest.approx(1 + 10 * uploads, abs=0.01)]


@pytest.mark.parametrize("options", [{}, {"average_first": False, "overlap": True}])
def test_old_gradients_are_freed_before_the_next_ones_are_made(options):
    def body(rank):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        with DistributedOptimizer(sgd(model), model, **options) as optimizer:
            model(torch.ones(4)).sum().backward()
            old = [weakref.ref(each.grad.untyped_storage()) for each in model.parameters()]
            assert all(each() is not None for each in old)
            optimizer.step()
            hidden = model[0](torch.ones(4))
            left = []
            hidden.register_hook(lambda _: left.extend(each() for each in old))
            model[1](hidden).sum().backward()
            optimizer.step()
            assert left == [None] * 4

    run_ranks(body, "ab")


@pytest.mark.parametrize(
    "wrapping",
    [
        {},
        {"gradient_as_bucket_view": True},
        {"static_graph": True},
        {"find_unused_parameters": True},
    ],
)
@pytest.mark.parametrize("ddp_first", [False, True])
def test_a_ddp_around_the_model_leaves_the_averaging_to_banyan(wrapping, ddp_first):
    def body(rank):
        model, reference = new_model(ConvNet, rank), ddp(new_model(ConvNet, rank), **wrapping)
        outer = ddp(model, **wrapping) if ddp_first else None
        with DistributedOptimizer(adamw(model), model) as optimizer:
            outer = outer or ddp(model, **wrapping)
            training = {"steps": 6, "passes": 1 if "static_graph" in wrapping else 2, "clip": 0.1}
            fallback = "banyan.torch._mean_stepper.allreduce_hook"
            with mock.patch(fallback, side_effect=AssertionError("DDP has averaged too")):
                train(outer, optimizer, ConvNet, rank, **training)
            assert "_leave_to_banyan" in outer._get_ddp_logging_data()["comm_hook"]
        train(reference, adamw(reference), ConvNet, rank, **training)
        assert_same_state(model, reference.module, rank)
        # Once the optimizer is closed, DDP does its own work again.
        for each in (outer, reference):
            train(each, sgd(each), ConvNet, rank, steps=2)
        assert_same_state(model, reference.module, rank)

    run_ranks(body, "ab")


@pytest.mark.parametrize(
    "hook", [register, lambda model: model.register_comm_hook(None, fp16_compress_hook)]
)
def test_a_ddp_with_a_hook_of_its_own_keeps_it(hook):
    def body(rank):
        model, reference = new_model(Transformer, rank), ddp(new_model(Transformer, rank))
        with DistributedOptimizer(sgd(model), model) as optimizer:
            outer = ddp(model)
            for each, own in ((outer, optimizer), (reference, sgd(reference))):
                hook(each)
                train(each, own, Transformer, rank, steps=1)
        assert_same_state(model, reference.module, rank)

    run_ranks(body, "ab")


class Recomputed(Transformer):
    def forward(self, tokens):
        values = self.embedding(tokens)
        for layer in self.layers:
            values = checkpoint(layer, values, use_reentrant=self.reentrant)
        return self.head(values).transpose(1, 2)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    kind = type("Recomputed", (Recomputed,), {"reentrant": reentrant})
    assert compare(kind, sgd, steps=3) == (True, 3)


class Centred(nn.Linear):
    """Its buffer follows each rank's own data, and has an effect on training."""

    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("centre", torch.zeros(3))

    def forward(self, inputs):
        outputs = super().forward(inputs - self.centre)
        self.centre.lerp_(inputs.mean(0), 0.5)
        return outputs


def two_forward_passes(net, model, optimizer, inputs):
    (net(inputs) * net(2 * inputs)).sum().backward()
    optimizer.step()


def moves_the_centre_after_the_step(net, model, optimizer, inputs):
    net(inputs).square().sum().backward()
    optimizer.step()
    model.centre.add_(inputs[0])


def masks_gradients_in_a_hook(net, model, optimizer, inputs):
    def mask(bias):
        bias.grad[0] = 0

    with model.bias.register_post_accumulate_grad_hook(mask):
        net(inputs).square().sum().backward()
    optimizer.step()


def looks_ahead(net, model, optimizer, inputs):
    net(inputs).square().sum().backward()
    optimizer.step()
    slow = optimizer.state[model.weight].setdefault("slow", model.weight.detach().clone())
    model.weight.data.copy_(slow.lerp_(model.weight.data, 0.5))


@pytest.mark.parametrize(
    "iterate",
    [two_forward_passes, moves_the_centre_after_the_step, masks_gradients_in_a_hook, looks_ahead],
)
def test_less_usual_loops_give_ddps_weights(iterate):
    def body(rank):
        model, reference = new_model(Centred, rank), ddp(new_model(Centred, rank))
        plain = sgd(reference)
        with DistributedOptimizer(sgd(model), model) as ours:
            for _ in range(4):
                inputs = torch.randn(2, 3) / 2
                for net, own, optimizer in (
                    (model, model, ours),
                    (reference, reference.module, plain),
                ):
                    optimizer.zero_grad()
                    iterate(net, own, optimizer, inputs)
            torch.testing.assert_close(ours.state_dict()["state"], plain.state_dict()["state"])
            assert_same_state(pickle.loads(pickle.dumps(model)), reference.module, rank)

    run_ranks(body, "ab")


def test_an_optimizer_that_was_never_closed_keeps_out_of_its_successors_way():
    def body(rank):
        model, inner = line(0)
        DistributedOptimizer(inner, model)
        optimizer = DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model)
        with optimizer.no_sync():
            for _ in range(2 * rank):
                model(torch.ones(1)).backward()
        model(torch.ones(1)).backward()
        optimizer.step()
        return model.weight.item()

    assert run_ranks(body, "ab") == [-2, -2]


def test_parameters_that_would_stay_each_ranks_own_are_refused():
    def body(rank):
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        optimizer = DistributedOptimizer(sgd(model), model)
        model.append(nn.Linear(2, 2))
        model(torch.ones(2)).sum().backward()
        with pytest.raises(ValueError, match=r"'2\.weight': it is new"):
            optimizer.step()
        model._ddp_params_and_buffers_to_ignore = ["0.bias"]
        with pytest.raises(ValueError, match=r"'0\.bias': DDP is told"):
            DistributedOptimizer(sgd(model), model)

    run_ranks(body, "a")
