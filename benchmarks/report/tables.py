"""The generated blocks of docs/performance.md. Each figure stands in one of them."""
import re
from collections.abc import Callable

from .markdown import ABSENT, duration, paragraph, speed, table
from .results import Results

SIZES = (10, 100, 1000, 10000)
REPLAYED_STEPS = {
    "replay/arguments/changed:50": "Arguments, 5% changed",
    "replay/arguments/changed:1000": "Arguments, all changed",
    "replay/struct/changed:50": "Struct, 5% changed",
    "replay/struct/changed:1000": "Struct, all changed",
    "replay/decoder": "Decoder",
}


def five_percent(nodes: int) -> int:
    return (nodes + 19) // 20


def step(form: str, nodes: int, changed: int) -> str:
    return f"step/{form}/nodes:{nodes}/changed:{changed}"


class Cells:
    """Table cells from one comparison, with speeds against the contender `baseline`."""

    def __init__(self, results: Results, comparison: str, baseline: str = "raw") -> None:
        self.results, self.comparison, self.baseline = results, comparison, baseline

    def time(self, key: str) -> str:
        return duration(self.results.median(self.comparison, key))

    def speed(self, key: str, baseline: str | None = None) -> str:
        baseline = baseline or self.baseline
        if key.split(".")[0] == baseline:
            return "baseline"
        return speed(self.results.speeds(self.comparison, key, baseline), self.results.processes)

    def both(self, key: str) -> str:
        time = self.time(key)
        return time if time == ABSENT else f"{time}, {self.speed(key)}"

    def mebibytes(self, key: str) -> str:
        size = self.results.median(self.comparison, key)
        return ABSENT if size is None else f"{size / 2**20:,.1f}"


def setup(results: Results) -> str:
    version, count = results.cuda_driver, results.processes
    return paragraph(
        f"Measured in {count} process{'es' if count > 1 else ''} on an {results.gpu}, with a "
        f"CUDA {version // 1000}.{version % 1000 // 10} driver, {results.cores} host cores and "
        f"{results.compiler}.")


def ways(results: Results) -> str:
    labels = {
        "raw": "Raw, sets every node",
        "tuned": "Raw, tracks its changes",
        "recapture": "Raw recapture",
        "direct": "Direct launches",
        "safecu_recapture": "Recapture and `update`",
        "replay": "`Replay`",
        "host": "`set_arg` on every node",
        "host_tracked": "`set_arg` on the changed nodes",
        "batched": "Batched, on every node",
        "batched_tracked": "Batched, on the changed nodes",
    }
    few, every = (Cells(results, step("scalar", 1000, changed)) for changed in (50, 1000))
    return table(
        ["Way", "5% changed: host time", "Against raw, every node", "Against raw, tracking",
         "To completion", "All changed: host time", "Against raw, every node", "To completion"],
        ([label, few.time(way), few.speed(way), few.speed(way, "tuned"), few.time(f"{way}.done_ns"),
          every.time(way), every.speed(way), every.time(f"{way}.done_ns")]
         for way, label in labels.items()))


def calls(results: Results) -> str:
    def row(what: str, against: str, comparison: str, key: str = "safecu.ns",
            baseline: str = "raw") -> list[str]:
        cells = Cells(results, comparison, baseline)
        return [what, cells.time(key), against, cells.time(f"{baseline}.{key.split('.')[1]}"),
                cells.speed(key)]

    launch, get = "`cuLaunchKernel`", "cuKernelGetAttribute"
    query, pool = "attribute/repeated/one/explicit/threads:1", "Raw allocate and free"
    return table(["Operation", "safecu", "Baseline", "Its time", "Speed"], [
        row("Launch with buffers", launch, "launch"),
        row("Launch with a struct of 8 pointers, among 10 buffers", launch,
            "launch_struct/buffers:10"),
        row("The same among 100,000 buffers", launch, "launch_struct/buffers:100000"),
        *(row(f"Launch a graph of {nodes:,} nodes", "`cuGraphLaunch`",
              f"graph_launch/nodes:{nodes}/changed:0", "host.ns") for nodes in (10, 10000)),
        row("Repeated attribute query, through `SAFECU_TRY`", f"`{get}`", query, baseline=get),
        row("The same through `unwrap`", f"`{get}`", query, "safecu_unwrap.ns", get),
        row("Kernel lookup and first attribute query", "Raw lookup, load and query",
            "attribute/first/one/explicit/threads:1", "safecu.with_lookup_ns", get),
        row("`param_info`", "`cuKernelGetParamInfo`", "param_info", baseline="cuKernelGetParamInfo"),
        row("Allocate and drop a pool buffer", pool, "allocate"),
        row("Allocate 64 MiB from a default pool, drop it and sync",
            "A raw pool that keeps all its memory", "allocate_and_sync"),
        row("Allocate and drop a buffer of a pinned pool", pool, "allocate_pinned/in_stream_order"),
        row("The same for the host", "Raw allocate, sync and free", "allocate_pinned/for_host"),
        row("Grow a virtual buffer by a chunk", "Raw create, map and set access", "grow_by_chunk"),
        row("Make two views and queue a pitched copy", "`cuMemcpy3DAsync`", "pitched_copy"),
        row("Fill 240 MiB with a double, to completion", "A fill with a float, which is one memset",
            "fill/mib:240/captured:0", "double.ns", "float"),
        row("Capture 125 launches, `update`, launch, drop", "Raw recapture",
            "recapture/nodes:125/changed:125"),
        row("`Replay` of 500 launches that never repeat", "Direct launches through safecu",
            "replay/never_repeats", baseline="direct"),
        row("`races()` of 100,000 nodes that fork and join", "Raw instantiation of that graph", "races/nodes:100000"),
        row("A hit in a program cache on disk", "Compiling with NVRTC", "program_cache",
            "on_disk.ns", "compile"),
    ])


def steps(results: Results) -> str:
    rows = []
    for form in ("scalar", "buffer"):
        for nodes in SIZES:
            if (form, nodes) == ("scalar", 1000):
                continue  # `ways` has it.
            few, every = (Cells(results, step(form, nodes, changed))
                          for changed in (five_percent(nodes), nodes))
            rows.append([f"{nodes:,} {form}s", few.time("raw"),
                         *map(few.speed, ("tuned", "host", "batched")), every.time("raw"),
                         *map(every.speed, ("host", "batched", "batched.done_ns"))])
    return table(["Nodes", "5% changed: baseline", "Raw, tracking", "`set_arg`", "Batched",
                  "All changed: baseline", "`set_arg`", "Batched", "Batched, to completion"], rows)


def few_changes(results: Results) -> str:
    def row(changed: int) -> list[str]:
        cells = Cells(results, f"sweep/nodes:1000/changed:{changed}", "host")
        return [str(changed), cells.time("host"),
                *map(cells.speed, ("batched", "batched.done_ns", "tuned"))]

    return table(["Changed, of 1,000", "Baseline: `set_arg` on every node", "Batched",
                  "Batched, to completion", "Raw, tracking"], map(row, (16, 20, 64)))


def replay(results: Results) -> str:
    def row(comparison: str) -> list[str]:
        cells = Cells(results, comparison, "recapture")
        return [REPLAYED_STEPS[comparison], cells.time("recapture"),
                *map(cells.speed, ("safecu", "host", "batched", "safecu.done_ns", "safecu.busy_ns"))]

    return table(["Step", "Baseline: raw recapture", "`Replay`", "`set_arg`", "Batched",
                  "`Replay`, to completion", "`Replay`, in a row"], map(row, REPLAYED_STEPS))


def overlap(results: Results) -> str:
    shapes = {"layers": "Decoder layers", "experts": "8 experts", "chains": "8 chains",
              "one_chain": "One chain", "independent": "All independent"}
    columns = [Cells(results, f"overlap/{shape}", "in_line") for shape in shapes]
    return table(["To completion", *shapes.values()],
                 [["Baseline: `Replay` in a line", *(cells.time("in_line") for cells in columns)],
                  ["`overlap`", *(cells.speed("safecu") for cells in columns)],
                  ["A graph with edges by hand", *(cells.speed("edges") for cells in columns)]])


def attributes(results: Results) -> str:
    def row(when: str, count: str, threads: int) -> list[str]:
        explicit, default = (
            Cells(results, f"attribute/{when}/{count}/{device}/threads:{threads}",
                  "cuKernelGetAttribute") for device in ("explicit", "default"))
        # `calls` has the repeated query of one attribute on one thread.
        in_calls = (when, count, threads) == ("repeated", "one", 1)
        return [f"{when.capitalize()}, {count}", str(threads),
                *(["See the checked calls"] * 2 if in_calls else
                  [explicit.time("cuKernelGetAttribute"), explicit.both("safecu")]),
                default.both("safecu"), explicit.time("cuFuncGetAttribute"),
                explicit.time("cudaFuncGetAttributes") if when == "repeated" else ABSENT]

    return table(["Attributes", "Threads", "Baseline: `cuKernelGetAttribute`",
                  "safecu, given a device", "safecu, default device", "`cuFuncGetAttribute`",
                  "`cudaFuncGetAttributes`"],
                 (row(when, count, threads) for count in ("one", "sixteen")
                  for when, threads in (("first", 1), ("repeated", 1), ("repeated", 8))))


def building(results: Results) -> str:
    def row(nodes: int) -> list[str]:
        cells = Cells(results, f"build/nodes:{nodes}")
        return [f"{nodes:,}",
                *(cells.both(f"safecu.{phase}ns") for phase in ("build_", "instantiate_", "drop_", "")),
                *(f"{cells.mebibytes(f'safecu.{kind}_bytes')} (raw {cells.mebibytes(f'raw.{kind}_bytes')})"
                  for kind in ("heap", "resident"))]

    return table(["Nodes", "Build", "Instantiate", "Drop", "All three", "Heap, MiB", "Resident, MiB"],
                 map(row, (1000, 100000)))


# What, comparison, the smaller size, and whether the job itself grows with the size.
GROWTH = [
    ("Remove an edge, by nodes", "remove_edge", 3000, False),
    ("Instantiate, by graph allocations", "graph_allocations", 200, True),
    ("Set every pointer field and launch, by fields", "pointer_fields", 400, True),
    ("Allocate and drop, by busy streams", "busy_streams", 100, False),
]


def growth(results: Results) -> str:
    return table(["Operation", "Size", "safecu", "At ten times the size"],
                 ([what, f"{small:,}",
                   *(Cells(results, f"growth/{name}/size:{size}").both("safecu")
                     for size in (small, 10 * small))] for what, name, small, _ in GROWTH))


def cuda_core(log: str) -> str:
    title = re.search(r"^\| (cuda\.core .*) \| ns \|$", log, re.M)
    times = dict(re.findall(r"^\| (.*) \| ([\d,]+) \|$", log, re.M))
    if not title or not times:
        raise ValueError("the log has no results of cuda_core.py")
    return table(["", *times],
                 [[title[1], *(duration(float(ns.replace(",", ""))) for ns in times.values())]])


BLOCKS: dict[str, Callable[[Results], str]] = {
    "setup": setup, "ways": ways, "calls": calls, "steps": steps, "few-changes": few_changes,
    "replay": replay, "overlap": overlap, "attributes": attributes, "building": building,
    "growth": growth,
}
