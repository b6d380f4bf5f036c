"""The ranks that have joined a scheduler together, which all groups among them share."""

from __future__ import annotations

import secrets
from collections import defaultdict
from datetime import timedelta
from typing import Any

from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from banyan import _keeper, _native
from banyan._courier import Courier
from banyan._host import own_address
from banyan._launch import machine
from banyan._options import Settings
from banyan._rendezvous import Meeting, StoreBoard
from banyan._scheduler import start_scheduler
from banyan.torch.backend._calls import BARRIER
from banyan.torch.backend._delegates import Mesh

# Each world is keyed by the group that made it. Only that group's end is seen by all of the world's
# ranks, so after it they all agree that a new group needs a new world.
_offered: dict[object, World] = {}


class World:
    """A World has the ranks of the first group made, and lasts as long as any of its groups."""

    def __init__(self, store: Store, ranks: list[int], rank: int, settings: Settings) -> None:
        """`ranks` are PyTorch's global ranks, and `rank` is an index into them."""
        self._places = {each: place for place, each in enumerate(ranks)}
        self._users = 0
        self._keeper: list[int] | None = None
        try:
            settings = self._meet(store, settings | {"rank": rank, "workers": len(ranks)})
            timeout = timedelta(seconds=settings.timeout)
            self.mesh = Mesh(store, rank, len(ranks), timeout, settings.text("scheduler"))
            self._all = _native.Group.join((settings | {"compression": "none"}).for_library())
            # A network that does not work shows now, and no rank ends before all have come.
            self._all.start(BARRIER, 0, "", 0, 0, 0, 0, 0, 0, (), None).wait()
            self.mesh.settle()
        except BaseException:
            self._disown()
            raise

    @classmethod
    def around(
        cls, group: object, store: Store, ranks: list[int], rank: int, settings: Settings
    ) -> World:
        """Finds or makes a world that has these ranks. Each call needs a `release`."""
        world = next(
            (each for each in _offered.values() if each._places.keys() >= set(ranks)), None
        )
        if world is None:
            world = _offered[group] = cls(store, ranks, rank, settings)
        world._users += 1
        return world

    def places_of(self, ranks: list[int]) -> list[int]:
        return [self._places[rank] for rank in ranks]

    def make_group(self, ranks: list[int], timeout: float, compression: str) -> _native.Group:
        return self._all.subgroup(self.places_of(ranks), timeout, compression or None)

    def release(self, group: object) -> None:
        _offered.pop(group, None)
        self._users -= 1
        if self._users > 0:
            return
        self._all.close().wait()
        self._all.destroy()
        self.mesh.close()
        self._disown()

    def _disown(self) -> None:
        if self._keeper:
            _keeper.disown(self._keeper)

    def _meet(self, store: Store, settings: Settings) -> Settings:
        """Returns the settings with a scheduler, and with a name for this launch."""
        rank, size = settings.count("rank", 0), settings.count("workers", 1)
        courier = Courier()
        mine = {"node": settings.node, "machine": machine(), "courier": courier.address}
        token = None

        def decide(all_ranks: list[Any]) -> dict[str, Any]:
            nonlocal token
            verdict: dict[str, Any] = {"launch": secrets.token_hex(16)}
            if settings.text("scheduler"):
                return verdict
            alone = len({each["machine"] for each in all_ranks}) == 1
            self._keeper, found, folder = start_scheduler(
                "127.0.0.1:0" if alone else "0.0.0.0:0",
                settings,
                host="" if alone else own_address(_host_of(store)),
                lingers=True,
            )
            verdict |= {"scheduler": found["scheduler"], "nodes": _told_apart(all_ranks)}
            if not settings.text("token"):
                token = found["token"]
                (folder / "token").write_text(token)
                couriers = [each["courier"] for each in all_ranks]
                verdict["parcel"] = courier.wrap(folder / "token", token, couriers)
            return verdict

        meeting = Meeting("world", rank, size, settings.timeout, StoreBoard(store))
        verdict = meeting.hold(mine, decide)
        if "parcel" in verdict and rank > 0:
            token = courier.unwrap(verdict["parcel"], rank)
        # Each of torchrun's agents counts only the restarts that it caused.
        settings |= {"launch": verdict["launch"], "attempt": 0}
        if "scheduler" not in verdict:
            return settings
        settings |= {"scheduler": verdict["scheduler"], "node": verdict["nodes"][rank]}
        return settings | {"token": token} if token else settings


def _host_of(store: Any) -> str:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else ""


def _told_apart(all_ranks: list[Any]) -> list[str]:
    """Returns each rank's node name, with a suffix where separate containers share one."""
    machines: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for each in all_ranks:
        known = machines[each["node"]]
        known.setdefault(each["machine"], len(known))
    return [
        f"{each['node']}-{known[each['machine']]}" if len(known) > 1 else each["node"]
        for each in all_ranks
        for known in [machines[each["node"]]]
    ]
