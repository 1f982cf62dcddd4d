"""The speeds that the project aims for, and whether the results reach them."""
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from .markdown import digits, paragraph, speed, table
from .results import Results
from .tables import GROWTH, REPLAYED_STEPS, SIZES, step


class Target(NamedTuple):
    what: str
    speeds: list[float]
    least: float
    goal: float | None = None  # What tuning aims for.

    def met(self) -> bool:
        return median(self.speeds) >= self.least


GET = "cuKernelGetAttribute"
FILL_VALUES = ("double", "3_bytes", "64_bytes", "4096_bytes")
FILLS = {f"fill/mib:{size}/captured:{captured}": f"{size:,} MiB" + (", captured" if captured else "")
         for size in (240, 2400) for captured in (0, 1)}

# What, comparison, key, baseline, the least speed, and the goal. 1 / 1.03 allows 3% more time.
FIXED = [
    ("repeated attribute query", "attribute/repeated/one/explicit/threads:1", "safecu", GET, 7, 15),
    ("repeated attribute query on 8 threads", "attribute/repeated/one/explicit/threads:8",
     "safecu", GET, 7, 15),
    ("first attribute query", "attribute/first/one/explicit/threads:1", "safecu", GET, 1, None),
    ("`param_info`", "param_info", "safecu", "cuKernelGetParamInfo", 5, None),
    ("launch with buffers", "launch", "safecu", "raw", 1 / 1.03, None),
    ("struct launch among 10 buffers", "launch_struct/buffers:10", "safecu", "raw", 1 / 1.05, None),
    ("struct launch among 100,000 buffers", "launch_struct/buffers:100000",
     "safecu", "raw", 1 / 1.05, None),
    ("`races()` of 100,000 nodes", "races/nodes:100000", "safecu", "raw", 1, None),
    ("pool buffer", "allocate", "safecu", "raw", 1 / 1.25, None),
    ("growing a virtual buffer", "grow_by_chunk", "safecu", "raw", 1 / 1.25, None),
    ("pinned pool buffer", "allocate_pinned/in_stream_order", "safecu", "raw", 1 / 1.25, None),
    ("pinned pool buffer for the host", "allocate_pinned/for_host", "safecu", "raw", 1 / 1.25, None),
    ("pitched copy", "pitched_copy", "safecu", "raw", 1 / 1.25, None),
    ("program cache on disk", "program_cache", "on_disk", "compile", 50, None),
    ("recapture of 125 launches", "recapture/nodes:125/changed:125",
     "safecu", "raw", 1 / 1.5, 1 / 1.15),
    ("building 1,000 nodes", "build/nodes:1000", "safecu.build_ns", "raw", 1 / 1.5, 1 / 1.2),
    ("building, instantiating and dropping 100,000 nodes", "build/nodes:100000",
     "safecu", "raw", 1 / 1.25, None),
    ("`set_arg` on 1,000 nodes, all changed", step("scalar", 1000, 1000), "host", "raw", 1 / 1.15, 1),
    ("`set_arg` on 1,000 nodes, 5% changed", step("scalar", 1000, 50), "host", "raw", 6, 12),
    ("batching 1,000 scalars", step("scalar", 1000, 1000), "batched", "raw", 8, 20),
    ("batching 1,000 buffers", step("buffer", 1000, 1000), "batched", "raw", 8, 15),
    ("batching 10,000 scalars", step("scalar", 10000, 10000), "batched", "raw", 15, 50),
    ("`Replay` of arguments, 5% changed", "replay/arguments/changed:50",
     "safecu", "recapture", 15, 30),
    ("`Replay` of arguments, all changed", "replay/arguments/changed:1000",
     "safecu", "recapture", 10, 25),
    ("`Replay` of the decoder", "replay/decoder", "safecu", "recapture", 1.5, 3),
    ("`Replay` of steps that never repeat", "replay/never_repeats",
     "safecu", "direct", 1 / 1.15, 1 / 1.05),
    ("`overlap` of decoder layers", "overlap/layers", "safecu", "in_line", 1.2, None),
    ("`overlap` of 8 experts", "overlap/experts", "safecu", "in_line", 2, None),
    ("`overlap` of 8 chains", "overlap/chains", "safecu", "in_line", 4, None),
    ("`overlap` of one chain", "overlap/one_chain", "safecu", "in_line", 1, None),
    ("`overlap` of independent kernels", "overlap/independent", "safecu", "in_line", 1, None),
] + [
    (f"{kind} of {nodes:,} nodes", f"graph_launch/nodes:{nodes}/changed:0", key, "raw", 1 / 1.05, 1)
    for nodes in SIZES for key, kind in (("host", "graph launch"), ("batched", "batched launch"))
]


def all_targets(results: Results) -> Iterator[Target]:
    for what, comparison, key, baseline, least, goal in FIXED:
        yield Target(what, results.speeds(comparison, key, baseline), least, goal)
    for comparison, label in REPLAYED_STEPS.items():
        speeds = (results.speeds(comparison, "safecu.busy_ns", way) for way in ("host", "batched"))
        yield Target(f"`Replay` in a row against the better `set_arg` ({label.lower()})",
                     list(map(min, *speeds)), 1 / 1.03)
    for comparison, label in FILLS.items():
        speeds = (results.speeds(comparison, value, "float") for value in FILL_VALUES)
        yield Target(f"the slowest fill of {label}", list(map(min, *speeds)), 1 / 3)
    # At ten times the size, an item may take three times as long as before, or as with raw calls.
    for what, name, size, job_grows in GROWTH:
        small, large = f"growth/{name}/size:{size}", f"growth/{name}/size:{10 * size}"
        per_item = [each * (10 if job_grows else 1)
                    for each in results.speeds_between(large, small, "safecu")]
        yield Target(f"{what.lower()}, for an item, against the slower of the smaller size and raw",
                     list(map(max, per_item, results.speeds(large, "safecu", "raw"))), 1 / 3)


def measured(results: Results) -> list[Target]:
    return [target for target in all_targets(results) if target.speeds]


def summary(results: Results) -> str:
    targets = measured(results)
    missed = [f"{each.what} (target {digits(each.least)}×)" for each in targets if not each.met()]
    return paragraph(
        f"The project aims at {len(targets)} speeds, and the medians reach "
        f"{len(targets) - len(missed)}." +
        (f" These fall short: {'; '.join(missed)}." if missed else ""))


def full_table(results: Results) -> str:
    return table(["Operation", "Speed", "Target", "Met"],
                 ([each.what, speed(each.speeds, results.processes),
                   f"≥ {digits(each.least)}×" + (f" (goal {digits(each.goal)}×)" if each.goal else ""),
                   "yes" if each.met() else "**no**"] for each in measured(results)))
