"""Tables of figures beside their targets, and their places in a Markdown page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lab.benchmark.bench import Bench
from lab.benchmark.fabric import KIB, MIB
from lab.benchmark.processes import BenchmarkError
from lab.benchmark.results import Figures, Results, Samples

Row = Sequence[str]


@dataclass(frozen=True)
class Case:
    title: str
    setting: str  # The setting says in a sentence what was run, and on what.
    measure: Callable[[Bench], Samples]  # This function launches each of the case's jobs once.
    tables: Callable[[Figures], str]
    programs: Sequence[str] = ()  # The case needs these Bazel labels beside `banyan`.
    once: bool = False  # A long case runs once, whatever --launches says.


def table(rows: Sequence[Row], header: Row = ("What", "Measured", "Target", "Met")) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1}f} ms"


def size_text(size: float) -> str:
    return f"{size / MIB:.0f} MiB" if size >= MIB else f"{size / KIB:.0f} KiB"


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def figure(
    what: str,
    value: float,
    unit: str,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    digits: int = 2,
) -> Row:
    """`unit` follows the number directly, so it brings its own space."""
    measured = f"{value:.{digits}f}{unit}"
    if at_most is not None:
        return what, measured, f"≤ {at_most:g}{unit}", verdict(value <= at_most)
    if at_least is not None:
        return what, measured, f"≥ {at_least:g}{unit}", verdict(value >= at_least)
    return what, measured, "", ""


def duration(what: str, seconds: float) -> Row:
    return what, milliseconds(seconds), "", ""


def timing(what: str, seconds: float, t0: float, at_most: float | None = None) -> Row:
    _, multiple, *target = figure(what, seconds / t0, " × T0", at_most=at_most, digits=3)
    return what, f"{multiple} ({milliseconds(seconds)})", *target


def section(name: str, case: Case, results: Results) -> str:
    try:
        tables = case.tables(results.figures())
    except KeyError as error:
        raise BenchmarkError(f"the saved results lack {error}; run {name} again") from error
    command = f"tools/benchmark {name} --launches {len(results.launches)}"
    return f"{case.setting}\n\n{tables}\n\n`{command}` on {results.machine}, {results.date}."


def replace_section(page: str, name: str, title: str, body: str) -> str:
    """Puts `body` between the case's markers, or under a new heading where the page has none."""
    opening, closing = f"<!-- benchmark:{name} -->", f"<!-- /benchmark:{name} -->"
    if opening not in page and closing not in page:
        page = f"{page.rstrip()}\n\n## {title}\n\n{opening}{closing}\n"
    before, _, rest = page.partition(opening)
    _, closed, after = rest.partition(closing)
    if not closed:
        raise BenchmarkError(f"the page needs {opening} and then {closing}")
    return f"{before}{opening}\n{body}\n{closing}{after}"
