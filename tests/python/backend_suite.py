"""PyTorch's own tests of backends, from its wheel, for the backend in BACKEND.

    BACKEND=banyan WORLD_SIZE=3 tools/test-python tests/python/backend_suite.py

It has a process of its own, because importing those tests changes PyTorch's settings.
"""

import multiprocessing
import os
import tempfile

import torch
from torch.testing._internal.common_distributed import DistTestCases

import banyan.torch  # noqa: F401

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
for feature in ("plugin", "ddp", "subgroup"):
    DistTestCases.backend_feature[feature].add("banyan")
os.environ.setdefault("TEMP_DIR", tempfile.gettempdir())

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class TestBackend(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # The ranks are forked, since importing PyTorch takes longer than most tests.
        self._start_processes(multiprocessing.get_context("fork").Process)
