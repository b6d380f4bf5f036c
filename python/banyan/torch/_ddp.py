"""Finds the DistributedDataParallel that a framework has put around a model, or will put there.

The model itself gets no hook, so it can be copied, pickled and compiled as before.
"""

import gc
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import torch
from torch import distributed
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle


class DdpWatch:
    """Calls `on_forward` before each training pass of a DDP that has any of the parameters."""

    def __init__(
        self,
        parameters: Iterable[torch.Tensor],
        on_forward: Callable[[DistributedDataParallel], None],
    ) -> None:
        self._parameters = set(parameters)
        self._on_forward = on_forward
        self._hooks: list[RemovableHandle] = [
            register_module_module_registration_hook(self._on_submodule)
        ]
        # Nothing leads from a module to its parent, and no DDP exists without a process group.
        for each in gc.get_objects() if distributed.is_initialized() else ():
            if issubclass(type(each), DistributedDataParallel) and hasattr(each, "module"):
                self._on_submodule(each, "module", each.module)

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()
        for watches in _watches.values():
            watches[:] = [each for each in watches if each is not self]

    def _on_submodule(self, parent: torch.nn.Module, name: str, child: torch.nn.Module) -> None:
        wraps = isinstance(parent, DistributedDataParallel) and name == "module"
        if wraps and not self._parameters.isdisjoint(child.parameters()):
            if parent not in _watches:
                parent.register_forward_pre_hook(_before_forward)
            _watches.setdefault(parent, []).append(self)


_watches: WeakKeyDictionary[torch.nn.Module, list[DdpWatch]] = WeakKeyDictionary()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_forward(model: DistributedDataParallel, inputs: object) -> None:
    for watch in list(_watches.get(model, ())) if torch.is_grad_enabled() else ():
        watch._on_forward(model)
