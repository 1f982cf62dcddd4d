"""Times Python's cuda.core 1.2 on the attribute query, launch and graph step of the benchmarks.

    python3 benchmarks/cuda_core.py BUILD/benchmarks/kernels.fatbin

Exits with 77 where cuda.core is not installed.
"""
import ctypes
import statistics
import sys
import time

try:
    from cuda import core
    from cuda.bindings import driver
    from cuda.core.graph import GraphDefinition
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)
import numpy  # A dependency of cuda.core.

NODES = 1000


def report(what, batch, count, rounds, wait=lambda: None):
    """Prints the median time of one of the `count` operations in `batch`, after a warm-up."""
    times = []
    for _ in range(3 + rounds):
        start = time.perf_counter_ns()
        batch()
        times.append((time.perf_counter_ns() - start) / count)
        wait()
    print(f"| {what} | {statistics.median(times[3:]):,.0f} |", flush=True)


def must(result):
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"the driver gave {result[0]!r}")


def main(path):
    device = core.Device(0)
    device.set_current()
    stream = device.create_stream()
    with open(path, "rb") as file:
        code = core.ObjectCode.from_fatbin(file.read())
    by_value, by_buffer = code.get_kernel("accumulate_value"), code.get_kernel("accumulate_from")
    config = core.LaunchConfig(grid=1, block=1)
    total, one = device.allocate(4, stream=stream), device.allocate(4, stream=stream)
    stream.sync()
    must(driver.cuMemsetD32(int(total.handle), 0, 1))
    must(driver.cuMemsetD32(int(one.handle), 1, 1))
    device.sync()
    expected = 0

    print(f"| cuda.core {core.__version__} on an {device.name} | ns |\n| --- | --- |")

    for label, attributes in (("default", by_value.attributes),
                              ("explicit", by_value.attributes[device])):
        def queries(view=attributes):
            for _ in range(1000):
                view.num_regs
        report(f"Repeated attribute query, {label} device", queries, 1000, 50)

    def launches():
        nonlocal expected
        for _ in range(100):
            core.launch(stream, config, by_buffer, total, one)
        expected += 100
    report("Launch with buffers", launches, 100, 100, stream.sync)

    def allocations():
        for _ in range(20):
            device.allocate(64 << 20, stream=stream).close()
            stream.sync()
    report("Allocate 64 MiB, drop it and sync", allocations, 20, 100)

    definition = GraphDefinition()
    nodes = [definition.launch(config, by_value, total, numpy.uint32(0))]
    while len(nodes) < NODES:
        nodes.append(nodes[-1].launch(config, by_value, total, numpy.uint32(0)))
    graph = definition.instantiate()
    views = [graph[node] for node in nodes]
    value = 0

    def step():
        nonlocal expected, value
        value += 1
        arguments = (total, numpy.uint32(value))
        for view in views:
            view.update(config=config, kernel=by_value, args=arguments)
        graph.launch(stream)
        expected += NODES * value
    report(f"Update {NODES:,} nodes and launch", step, 1, 30, stream.sync)

    result = ctypes.c_uint()
    must(driver.cuMemcpyDtoH(ctypes.addressof(result), int(total.handle), 4))
    if result.value != expected:
        sys.exit(f"the kernels added up to {result.value} instead of {expected}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
