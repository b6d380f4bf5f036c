"""Random programs give the same under Banyan as under DDP. PROGRAMS=N runs more of them."""

import os
from contextlib import ExitStack

import pytest
import torch

from banyan.torch import DistributedOptimizer
from models import ddp
from programs import Program
from support import run_ranks

BATCH = 8
PROGRAMS = int(os.environ.get("PROGRAMS", 32))


class UnderDdp:
    def optimizer(self, inner, model):
        return inner

    def model(self, model):
        return ddp(model, find_unused_parameters=True)

    def no_sync(self, net, optimizers):
        return net.no_sync()

    def before_backward(self, spent):
        """The one difference: a pass after a step starts from no gradient."""
        for each in spent:
            if each.grad is not None and each.grad.any():
                each.grad = None


class UnderBoth(UnderDdp, ExitStack):
    def optimizer(self, inner, model):
        return self.enter_context(DistributedOptimizer(inner, model))

    def before_backward(self, spent):
        pass


class UnderBanyan(UnderBoth):
    def model(self, model):
        return model

    def no_sync(self, net, optimizers):
        stack = ExitStack()
        for each in optimizers:
            if isinstance(each, DistributedOptimizer):
                stack.enter_context(each.no_sync())
        return stack


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
def test_random_programs_agree_with_ddp(first):
    def body(rank):
        for seed in range(first, first + BATCH):
            wanted = Program(seed, rank, UnderDdp()).run()
            with UnderBoth() if seed % 3 == 0 else UnderBanyan() as wrapping:
                seen = Program(seed, rank, wrapping).run()
            assert len(seen) == len(wanted) > 0
            for (done, ours), (_, theirs) in zip(seen, wanted, strict=True):
                context = f"seed {seed}, after {done}"
                torch.testing.assert_close(
                    ours,
                    theirs,
                    rtol=1e-4,
                    atol=5e-6,
                    msg=lambda text, context=context: f"{context}: {text}",
                )

    run_ranks(body, "ab" if first % (2 * BATCH) == 0 else "aab")
