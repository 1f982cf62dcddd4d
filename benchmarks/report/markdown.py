"""How figures, tables and paragraphs are written."""
import textwrap
from collections.abc import Iterable
from statistics import median

ABSENT = "–"


def digits(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if value < 0.9995:
        return f"{value:#.3g}"
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def duration(ns: float | None) -> str:
    if ns is None:
        return ABSENT
    units = (("s", 1e9), ("ms", 1e6), ("µs", 1e3))
    unit, scale = next((each for each in units if ns >= each[1]), ("ns", 1))
    return f"{digits(ns / scale)} {unit}"


def speed(speeds: list[float], processes: int) -> str:
    """The median and the range, and how many processes measured it if not all did."""
    if not speeds:
        return ABSENT
    notes = [f"{digits(min(speeds))}–{digits(max(speeds))}"] if len(speeds) > 1 else []
    if len(speeds) < processes:
        notes.append(f"{len(speeds)} of {processes} processes")
    return f"{digits(median(speeds))}×" + (f" ({', '.join(notes)})" if notes else "")


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def paragraph(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False)
