"""The inverse of a Cholesky factor in float32, by LAPACK, without holding the GIL.

SciPy's Python wrappers of these two routines hold it, so that threads would take turns.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from kernfill.arrays import Floats


@cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def inverse_root(kernel: Floats, noise: Floats) -> Floats:
    """The upper triangle R with R R' = (kernel + diag(noise))⁻¹.

    Where rounding has made the sum indefinite, the noise is raised until it is not.
    """
    size, status = ctypes.c_int(len(kernel)), ctypes.c_int(0)
    order, report = ctypes.byref(size), ctypes.byref(status)
    for extra in (0, 1e-3, 1e-2, 1e-1, 1):
        # Fortran's lower triangle is NumPy's upper one.
        root = np.triu(kernel).astype(np.float32, order="C", copy=False)
        root.flat[:: len(root) + 1] += noise + extra
        _routine("spotrf", 5)(b"L", order, root.ctypes.data, order, report)
        if status.value == 0:
            _routine("strtri", 6)(b"L", b"N", order, root.ctypes.data, order, report)
            return root
    raise np.linalg.LinAlgError("the kernel matrix is not positive semi-definite")
