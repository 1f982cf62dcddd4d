"""Hands tensors from safecu to PyTorch and CuPy, and back, with and without a version.

    dlpack_test.py libdlpack_bridge.so

Exits with 77, for "skipped", without PyTorch, CuPy or a GPU.
"""

import ctypes
import sys
from typing import Any, Callable

SKIPPED = 77

try:
    import cupy
    import torch
except ImportError as missing:
    print(f"skipped: {missing}")
    sys.exit(SKIPPED)


def declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


POINTER, NAME, OBJECT = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
bridge = ctypes.CDLL(sys.argv[1])
own_stream = declare(bridge, "bridge_stream", POINTER)
give = declare(bridge, "bridge_give", POINTER, ctypes.c_bool, POINTER)
fill = declare(bridge, "bridge_fill", None, ctypes.c_bool, POINTER, ctypes.c_float)
overwrite = declare(bridge, "bridge_overwrite", None)
collect = declare(bridge, "bridge_collect", ctypes.c_size_t)
new_capsule = declare(ctypes.pythonapi, "PyCapsule_New", OBJECT, POINTER, NAME, POINTER)
open_capsule = declare(ctypes.pythonapi, "PyCapsule_GetPointer", POINTER, OBJECT, NAME)
rename_capsule = declare(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, OBJECT, NAME)
NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED_NAMES = {False: b"used_dltensor", True: b"used_dltensor_versioned"}


class Producer:
    """What a binding's array would be."""

    def __init__(self, versioned: bool) -> None:
        self.versioned = versioned

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int, **_options: Any) -> object:
        return new_capsule(give(self.versioned, stream), NAMES[self.versioned], None)


def check_export(framework: Any, versioned: bool) -> None:
    expected = torch.arange(1024 * 1024.0, device="cuda").view(1024, 1024)[:, 8:108]
    side = torch.cuda.Stream()
    with torch.cuda.stream(side), cupy.cuda.ExternalStream(side.cuda_stream):
        # The first round loads the kernels, which waits for the GPU.
        for cycles in (1, 1 << 30):
            tensor = framework.from_dlpack(Producer(versioned))
            torch.cuda._sleep(cycles)
            copy = tensor + 0
            del tensor
            overwrite()
            assert cycles == 1 or not side.query(), "the consumer had finished too early to tell"
            side.synchronize()
            assert torch.equal(torch.as_tensor(copy, device="cuda"), expected)
            del copy
    assert collect() == 0


def check_import(whole: Any, used_bytes: Callable[[], int], versioned: bool) -> None:
    """`whole` makes a matrix of 64 x 64 zeros."""

    def hand_over(tensor: Any) -> None:
        capsule = tensor.__dlpack__(stream=own_stream(), max_version=(1, 0) if versioned else None)
        fill(versioned, open_capsule(capsule, NAMES[versioned]), 3)
        rename_capsule(capsule, USED_NAMES[versioned])

    matrix = whole()
    hand_over(matrix[4:8, 1::2].T)
    collect()
    assert float(matrix.sum()) == float(matrix[4:8, 1::2].sum()) == 3 * 4 * 32
    before = used_bytes()
    hand_over(whole())
    collect()
    assert used_bytes() == before


def main() -> int:
    if not torch.cuda.is_available():
        print("skipped: there is no GPU")
        return SKIPPED
    for versioned in (False, True):
        check_export(torch, versioned)
        check_export(cupy, versioned)
        check_import(lambda: torch.zeros(64, 64, device="cuda"), torch.cuda.memory_allocated,
                     versioned)
        check_import(lambda: cupy.zeros((64, 64), "float32"),
                     cupy.get_default_memory_pool().used_bytes, versioned)
    print("8 passed, 0 failed, 0 skipped")
    return 0


if __name__ == "__main__":
    sys.exit(main())
