"""The inverse of a Cholesky factor in float32, by LAPACK, without holding the GIL.

SciPy's Python wrappers of these routines hold it, so that threads would take turns. Fortran's
lower triangle is NumPy's upper one.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from kernfill.arrays import Floats, Ints

_DIRECT = 64  # OpenBLAS inverts a larger triangle more slowly than its two halves


@cache
def _routine(library: str, name: str, arguments: int) -> Callable[..., None]:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _call(library: str, name: str, *arguments: bytes | float | Floats | Ints) -> None:
    """Fortran takes everything by reference. An array stands for its first element."""

    def reference(value: bytes | float | Floats | Ints) -> object:
        if isinstance(value, int):
            return ctypes.byref(ctypes.c_int(value))
        if isinstance(value, float):
            return ctypes.byref(ctypes.c_float(value))
        return value if isinstance(value, bytes) else value.ctypes.data

    _routine(library, name, len(arguments))(*map(reference, arguments))


def inverse_root(kernel: Floats, noise: Floats) -> Floats:
    """The upper triangle R with R R' = (kernel + diag(noise))⁻¹.

    Where rounding has made the sum indefinite, the noise is raised until it is not.
    """
    size, status = len(kernel), np.zeros(1, np.intc)
    if kernel.dtype != np.float32 or kernel.strides[1] != 4 or kernel.strides[0] < 4 * size:
        kernel = np.array(kernel, np.float32, order="C")
    for extra in (0, 1e-3, 1e-2, 1e-1, 1):
        root = np.zeros((size, size), np.float32)
        _call("lapack", "slacpy", b"L", size, size, kernel, kernel.strides[0] // 4, root, size)
        root.flat[:: size + 1] += noise + extra
        _call("lapack", "spotrf", b"L", size, root, size, status)
        if status[0] == 0:
            _invert(root, size)
            return root
    raise np.linalg.LinAlgError("the kernel matrix is not positive semi-definite")


def _invert(triangle: Floats, stride: int) -> None:
    """In place, by [[A, B], [0, C]]⁻¹ = [[A⁻¹, −A⁻¹ B C⁻¹], [0, C⁻¹]]."""
    size, half = len(triangle), len(triangle) // 2
    if size <= _DIRECT:
        _call("lapack", "strtri", b"L", b"N", size, triangle, stride, np.zeros(1, np.intc))
        return
    corner, shape = (triangle[:half, half:], stride), (b"L", b"N", b"N", size - half, half)
    for side, sign, own in ((b"R", 1.0, slice(half)), (b"L", -1.0, slice(half, None))):
        _invert(triangle[own, own], stride)
        _call("blas", "strmm", side, *shape, sign, triangle[own, own], stride, *corner)


def squares_less(root: Floats, vectors: Floats) -> Floats:
    """The upper triangle of R R' − V V', which overwrites the R of `inverse_root`."""
    vectors = np.ascontiguousarray(vectors, np.float32)
    size, rank = vectors.shape
    _call("lapack", "slauum", b"L", size, root, size, np.zeros(1, np.intc))
    _call("blas", "ssyrk", b"L", b"T", size, rank, -1.0, vectors, rank, 1.0, root, size)
    return root
