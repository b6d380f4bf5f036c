"""Adaptive chunks against fixed sizes, from small payloads to large."""

from dataclasses import dataclass
from statistics import geometric_mean

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import GIGABIT, KIB, MIB, REFERENCE
from lab.benchmark.report import Case, Row, figure, milliseconds, size_text, table, verdict
from lab.benchmark.results import Figures, Samples

FIXED = (4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB)
FABRICS = {
    "200 Mbit/s": REFERENCE,
    "1 Gbit/s": GIGABIT,
    "Unshaped": REFERENCE.unshaped(),
}


@dataclass(frozen=True)
class Point:
    links: str
    size: int
    rounds: int
    fixed: tuple[int, ...] = FIXED

    def name(self, chunk: int | None) -> str:
        # All chunk sizes from the payload's own upward are the same job.
        return f"{self.links} {self.size} {min(chunk, self.size) if chunk else 'adaptive'}"


POINTS = (
    Point("200 Mbit/s", 64 * KIB, 40),
    Point("200 Mbit/s", MIB, 12),
    Point("200 Mbit/s", 16 * MIB, 2),
    Point("200 Mbit/s", 64 * MIB, 1, FIXED[1:4]),
    Point("1 Gbit/s", MIB, 30, FIXED[1:4]),
    Point("1 Gbit/s", 16 * MIB, 9, FIXED[1:]),
    Point("Unshaped", 64 * KIB, 40),
    Point("Unshaped", MIB, 30),
    Point("Unshaped", 16 * MIB, 7),
    Point("Unshaped", 64 * MIB, 4, FIXED[2:]),
)


def measure(bench: Bench) -> Samples:
    samples: Samples = {}
    for point in POINTS:
        for chunk in (None, *point.fixed):
            if point.name(chunk) not in samples:
                flags = [f"--chunk-size={chunk}"] if chunk else []
                samples[point.name(chunk)] = bench.time_banyan(
                    FABRICS[point.links], "allreduce", *flags, size=point.size, rounds=point.rounds
                )
    return samples


def best_single_size(times: Figures) -> int:
    """Judges by the geometric mean over the points at which every size was tried."""
    complete = [point for point in POINTS if point.fixed == FIXED]
    return min(FIXED, key=lambda chunk: geometric_mean(times[p.name(chunk)] for p in complete))


def row(point: Point, times: Figures) -> Row:
    adaptive = times[point.name(None)]
    best = min(times[point.name(chunk)] for chunk in point.fixed)
    return (
        point.links,
        size_text(point.size),
        *(milliseconds(times[point.name(c)]) if c in point.fixed else "" for c in FIXED),
        milliseconds(adaptive),
        verdict(adaptive <= max(1.05 * best, best + 0.001)),
    )


def tables(times: Figures) -> str:
    header = ("Links", "Payload", *map(size_text, FIXED), "Adaptive", "Within 5% or 1 ms")
    single = best_single_size(times)
    gains = {
        point: times[point.name(single)] / times[point.name(None)]
        for point in POINTS
        if single in point.fixed
    }
    where = max(gains, key=lambda point: gains[point])
    what = (
        f"Adaptive against the best single size ({size_text(single)}), "
        f"at its best ({size_text(where.size)}, {where.links})"
    )
    return "\n\n".join(
        [
            table([row(point, times) for point in POINTS], header),
            table([figure(what, gains[where], " ×", at_least=1.2)]),
        ]
    )


CASE = Case(
    "Chunk sizes",
    "`allreduce` on the reference fabric, with `--chunk-size` and without. Unshaped links have "
    "400 Gbit/s, which leaves the CPUs as the limit.",
    measure,
    tables,
)
