"""The charts of docs/performance.md. A chart whose figures are not all there is left out."""
import sys
from pathlib import Path

import matplotlib
from matplotlib import ticker
from matplotlib.figure import Figure

from .results import Results
from .tables import REPLAYED_STEPS, SIZES, five_percent, step

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "safecu", "font.size": 9})


class Incomplete(Exception):
    pass


def microseconds(results: Results, comparisons: list[str], key: str) -> list[float]:
    times = [results.median(comparison, key) for comparison in comparisons]
    if None in times:
        raise Incomplete
    return [ns / 1e3 for ns in times]


def steps(results: Results) -> Figure:
    lines = {"raw": ("Raw, sets every node", "#444444", "s--"),
             "tuned": ("Raw, tracks its changes", "#009e73", "v--"),
             "recapture": ("Raw recapture", "#999999", "x:"),
             "host": ("set_arg on every node", "#0072b2", "o-"),
             "batched": ("Batched, on every node", "#d55e00", "D-")}
    shares = {"5% changed": [step("scalar", nodes, five_percent(nodes)) for nodes in SIZES],
              "All changed": [step("scalar", nodes, nodes) for nodes in SIZES]}
    figure = Figure(figsize=(8, 3.6))
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (title, comparisons) in zip(panels, shares.items()):
        for key, (label, color, line) in lines.items():
            panel.plot(SIZES, microseconds(results, comparisons, key), line, color=color,
                       markersize=4, label=label)
        panel.set(title=title, xlabel="Kernel nodes", xscale="log", yscale="log")
        panel.minorticks_off()
        panel.grid(color="#e4e4e4")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    panels[0].set_ylabel("Host time to update and launch (µs)")
    panels[0].legend(frameon=False)
    figure.suptitle(f"The cost of a step on an {results.gpu}")
    return figure


def replay(results: Results) -> Figure:
    bars = {"recapture": ("Raw recapture", "#999999"), "safecu": ("Replay", "#009e73"),
            "host": ("set_arg", "#0072b2"), "batched": ("Batched", "#d55e00")}
    places = range(len(REPLAYED_STEPS))
    figure = Figure(figsize=(8, 3.8))
    panels = figure.subplots(1, 2, sharey=True)
    for panel, metric, title in zip(panels, ("ns", "done_ns"), ("Host time", "Time to completion")):
        for index, (key, (label, color)) in enumerate(bars.items()):
            panel.barh([place + 0.2 * (index - 1.5) for place in places],
                       microseconds(results, list(REPLAYED_STEPS), f"{key}.{metric}"), 0.2,
                       color=color, label=label)
        panel.set(title=title, xlabel="µs a step")
    panels[0].set_yticks(places, REPLAYED_STEPS.values())
    panels[0].invert_yaxis()
    panels[0].legend(frameon=False, loc="lower right")
    figure.suptitle(f"1,000 launches, and the decoder's step, on an {results.gpu}")
    return figure


def draw(results: Results, folder: Path) -> None:
    for name, chart in (("step-cost.svg", steps), ("replay.svg", replay)):
        try:
            figure = chart(results)
        except Incomplete:
            print(f"no {name}: the results lack some of its figures", file=sys.stderr)
            continue
        figure.tight_layout()
        figure.savefig(folder / name, metadata={"Date": None})
