"""The networks that cases run on."""

import json
from dataclasses import dataclass, replace
from typing import ClassVar

KIB = 1 << 10
MIB = 1 << 20
PAYLOAD = 16 * MIB

# This share of a full Ethernet frame is TCP's payload.
PAYLOAD_FRACTION = 1448 / 1514


@dataclass(frozen=True)
class Fabric:
    spines: int = 2
    leaves: int = 4
    hosts_per_leaf: int = 2
    spare_hosts: int = 1
    host_bps: float = 200e6
    spine_bps: float = 200e6
    relays: str = "all"

    @property
    def workers(self) -> int:
        return self.leaves * self.hosts_per_leaf

    def t0(self, size: int = PAYLOAD) -> float:
        """Returns the seconds that `size` bytes take at the rate of a host's link."""
        return 8 * size / self.host_bps

    def unshaped(self) -> "Fabric":
        """Returns this fabric with links faster than the CPUs can fill."""
        return replace(self, host_bps=400e9, spine_bps=400e9)

    def in_rack_order(self) -> list[str]:
        width = len(str(self.workers - 1))
        return [f"gpu{index:0{width}}" for index in range(self.workers)]

    def scattered(self) -> list[str]:
        """Returns the workers' hosts, ordered so that no two neighbours share a rack."""
        hosts = self.in_rack_order()
        step = self.hosts_per_leaf
        return [host for slot in range(step) for host in hosts[slot::step]]

    def flags(self) -> list[str]:
        """Describes this fabric to `banyan topology spine-leaf`."""
        return [
            f"--spines={self.spines}",
            f"--leaves={self.leaves}",
            f"--hosts-per-leaf={self.hosts_per_leaf}",
            f"--spare-hosts={self.spare_hosts}",
            f"--host-rate={self.host_bps / 1e6:g}Mbps",
            f"--spine-rate={self.spine_bps / 1e6:g}Mbps",
            f"--relays={self.relays}",
        ]


@dataclass(frozen=True)
class ThreeTiers:
    """The reference fabric's racks in two pods. Every switch has two uplinks of half rate."""

    host_bps: float

    def text(self) -> str:
        hosts = {
            "gpu[0-1],ps0": "leaf0",
            "gpu[2-3]": "leaf1",
            "gpu[4-5]": "leaf2",
            "gpu[6-7]": "leaf3",
        }
        uplinks = {
            "leaf[0-1]": "spine[0-1]",
            "leaf[2-3]": "spine[2-3]",
            "spine[0,2]": "core0",
            "spine[1,3]": "core1",
        }
        links = _links(hosts, self.host_bps) + _links(uplinks, self.host_bps / 2)
        nodes = {"switches": ["core[0-1],spine[0-3],leaf[0-3]"], "hosts": ["gpu[0-7],ps0"]}
        return json.dumps(nodes | {"links": links})


@dataclass(frozen=True)
class Rails:
    """Hosts that each have a link to every one of several separate switches."""

    HOSTS: ClassVar[int] = 4
    cards: int
    card_bps: float

    def text(self) -> str:
        hosts, switches = f"gpu[0-{self.HOSTS - 1}]", f"rail[0-{self.cards - 1}]"
        links = _links({hosts: switches}, self.card_bps)
        return json.dumps({"switches": [switches], "hosts": [hosts], "links": links})


def _links(ends: dict[str, str], bps: float) -> list[object]:
    return [{"between": pair, "rate": f"{bps / 1e6:g}Mbps"} for pair in ends.items()]


Network = Fabric | ThreeTiers | Rails

REFERENCE = Fabric()
GIGABIT = replace(REFERENCE, host_bps=1e9, spine_bps=1e9)
THIN_SPINES = replace(REFERENCE, spine_bps=REFERENCE.host_bps / 2)
