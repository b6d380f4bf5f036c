"""The spine-leaf networks that cases run on."""

from dataclasses import dataclass, replace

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
        """The seconds that `size` bytes take at the rate of a host's link."""
        return 8 * size / self.host_bps

    def unshaped(self) -> "Fabric":
        """Returns this fabric with links faster than the CPUs can fill."""
        return replace(self, host_bps=400e9, spine_bps=400e9)

    def in_rack_order(self) -> list[str]:
        width = len(str(self.workers - 1))
        return [f"gpu{index:0{width}}" for index in range(self.workers)]

    def scattered(self) -> list[str]:
        """The same hosts, with no two neighbours in one rack."""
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


REFERENCE = Fabric()
GIGABIT = replace(REFERENCE, host_bps=1e9, spine_bps=1e9)
THIN_SPINES = replace(REFERENCE, spine_bps=REFERENCE.host_bps / 2)
