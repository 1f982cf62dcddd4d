"""Launches a cubin made by Triton through safecu, inside a PyTorch graph capture.

    triton_test.py libtriton_bridge.so

Exits with 77, for "skipped", without PyTorch, Triton or a GPU of compute capability 8.0 or later.
"""

import ctypes
import os
import sys

SKIPPED = 77

try:
    import torch
    import triton
    import triton.language as tl
except ImportError as missing:
    print(f"skipped: {missing}")
    sys.exit(SKIPPED)

ROWS, COLUMNS, DEPTH = 512, 384, 1024
# Two or more stages of these tiles, at 32 KB a stage, need more shared memory than the default.
TILES = {"TILE": 128, "STEP": 64}
TUNING = {"num_warps": 4, "num_stages": 3}
DEFAULT_SHARED_LIMIT = 48 * 1024


@triton.jit
def matmul(a, b, c, columns, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    step = tl.arange(0, STEP)
    total = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, depth, STEP):
        left = tl.load(a + row[:, None] * depth + (start + step)[None, :])
        right = tl.load(b + (start + step)[:, None] * columns + column[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + row[:, None] * columns + column[None, :], total)


class Argument(ctypes.Structure):
    """As in bridge.cpp."""

    ADDRESS, INT32, NULL = range(3)
    _fields_ = [("kind", ctypes.c_int64), ("value", ctypes.c_int64)]

    @classmethod
    def of(cls, value):
        if value is None:
            return cls(cls.NULL, 0)
        if isinstance(value, int):
            return cls(cls.INT32, value)
        return cls(cls.ADDRESS, value.data_ptr())


class SafecuError(Exception):
    pass


class SafecuKernel:
    """A kernel that Triton compiled, loaded by safecu."""

    def __init__(self, bridge_path, compiled):
        self.bridge = ctypes.CDLL(os.path.abspath(bridge_path))
        self.metadata = compiled.metadata
        self.handle = ctypes.c_void_p()
        cubin = compiled.asm["cubin"]
        count = ctypes.c_size_t()
        self.call(
            "bridge_load",
            ctypes.c_int(torch.cuda.current_device()),
            ctypes.c_char_p(cubin),
            ctypes.c_size_t(len(cubin)),
            ctypes.c_char_p(self.metadata.name.encode()),
            ctypes.byref(self.handle),
            ctypes.byref(count),
        )
        self.parameter_count = count.value

    def call(self, name, *arguments):
        function = getattr(self.bridge, name)
        function.restype = ctypes.c_char_p
        message = function(*arguments)
        if message is not None:
            raise SafecuError(f"{name}: {message.decode(errors='replace')}")

    def launch(self, grid, values):
        """Launches on PyTorch's current stream."""
        self.call(
            "bridge_launch",
            self.handle,
            ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
            ctypes.c_int(grid[0]),
            ctypes.c_int(grid[1]),
            ctypes.c_int(32 * self.metadata.num_warps),
            ctypes.c_size_t(self.metadata.shared),
            (Argument * len(values))(*map(Argument.of, values)),
            ctypes.c_size_t(len(values)),
        )

    def drop(self):
        self.call("bridge_drop", self.handle)
        self.handle = None


def check(condition, claim):
    print(("ok:     " if condition else "FAILED: ") + claim, flush=True)
    if not condition:
        sys.exit(1)


def check_same(actual, expected, claim):
    torch.cuda.synchronize()
    wrong = int((actual != expected).sum())
    check(wrong == 0, f"{claim} ({wrong} of {actual.numel()} values differ)")


def main(bridge_path):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0):
        print("skipped: needs a GPU of compute capability 8.0 or later")
        return SKIPPED
    print(f"torch {torch.__version__}, triton {triton.__version__}, {torch.cuda.get_device_name()}")

    torch.manual_seed(0)
    a = torch.randn((ROWS, DEPTH), device="cuda", dtype=torch.float16)
    b = torch.randn((DEPTH, COLUMNS), device="cuda", dtype=torch.float16)
    expected = torch.zeros((ROWS, COLUMNS), device="cuda", dtype=torch.float32)
    actual = torch.zeros_like(expected)
    grid = (ROWS // TILES["TILE"], COLUMNS // TILES["TILE"])

    def launch_by_triton():
        return matmul[grid](a, b, expected, COLUMNS, DEPTH, **TILES, **TUNING)

    compiled = launch_by_triton()
    error = float((expected.cpu() - a.cpu().float() @ b.cpu().float()).abs().max())
    check(error < 0.1, f"Triton's own launch multiplies the matrices (largest error {error:.1e})")
    metadata = compiled.metadata
    check(metadata.shared > DEFAULT_SHARED_LIMIT, f"it needs {metadata.shared} shared bytes")
    scratch = [getattr(metadata, f"{kind}_scratch_size", 0) for kind in ("global", "profile")]
    check(not any(scratch), f"its hidden pointers may be null (scratch sizes {scratch})")

    kernel = SafecuKernel(bridge_path, compiled)
    visible = [a, b, actual, COLUMNS, DEPTH]
    hidden = [None] * (kernel.parameter_count - len(visible))
    check(len(hidden) > 0, f"the cubin has {kernel.parameter_count} parameters for {len(visible)}")
    try:
        kernel.launch(grid, visible)
        check(False, "a launch without the hidden pointers is refused")
    except SafecuError as refusal:
        check("argument" in str(refusal), f"a launch without them is refused: {refusal}")

    # The first launch is the captured one, so the shared memory limit is raised in the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel.launch(grid, visible + hidden)
    check_same(actual, torch.zeros_like(actual), "capturing runs nothing")
    graph.replay()
    check_same(actual, expected, "the replay equals Triton's launch")

    actual.zero_()
    kernel.launch(grid, visible + hidden)
    check_same(actual, expected, "so does a direct launch on PyTorch's default stream")

    kernel.drop()
    a.normal_()
    launch_by_triton()
    graph.replay()
    check_same(actual, expected, "so does a replay on new inputs, after safecu dropped the kernel")
    return 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
