"""The inverse of a Cholesky factor in float32, by LAPACK from compiled code.

SciPy's Python wrappers of these routines hold the GIL, so that threads would take turns. Fortran's
lower triangle is NumPy's upper one.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from kernfill.arrays import Floats
from kernfill.numerics.linalg.compiled import compiled

_DIRECT = 64  # OpenBLAS inverts a larger triangle more slowly than its two halves
_L, _N, _R, _T = b"LNRT"
_ROUTINES = {"lapack": ("slauum", "spotrf", "strtri"), "blas": ("ssyrk", "strmm")}

# Cached code cannot hold addresses, which differ in each process, but it can name symbols.
for _library, _names in _ROUTINES.items():
    for _name in _names:
        _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
        binding.add_symbol(f"kernfill_{_name}", _address)


def inverse_root(kernel: Floats, noise: Floats) -> Floats:
    """The upper triangle R with R R' = (kernel + diag(noise))⁻¹. Further columns are ignored.

    Where rounding has made the sum indefinite, the noise is raised until it is not.
    """
    root = np.zeros((len(kernel), len(kernel)), np.float32)
    if not _inverse_root(np.ascontiguousarray(kernel, np.float32), noise.astype(float), root):
        raise np.linalg.LinAlgError("the kernel matrix is not positive semi-definite")
    return root


def likelihood_slopes(kernel: Floats, noise: Floats, targets: Floats) -> Floats:
    """The derivatives of log |A| + n log tr(Y'A⁻¹Y), for A = kernel + diag(noise), by the noise.

    Those by the logarithm of each entry overwrite the kernel's upper triangle, and zeros the rest
    of it, further columns too. It must be contiguous float32.
    """
    return _slopes(kernel, inverse_root(kernel, noise), np.array(targets, np.float32, order="C"))


def _fortran(_: Any, name: Any, arguments: Any) -> Any:
    """Calls a routine with references to a tuple's items. An array stands for its first element."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        references = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                references.append(context.make_array(kind)(context, builder, value).data)
            else:
                wanted = types.float32 if isinstance(kind, types.Float) else types.intc
                number = context.cast(builder, value, kind, wanted)
                references.append(cgutils.alloca_once_value(builder, number))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(references))
        symbol = f"kernfill_{name.literal_value}"
        routine = cgutils.get_or_insert_function(builder.module, kind, symbol)
        builder.call(routine, [builder.bitcast(own, cgutils.voidptr_t) for own in references])

    return types.void(name, arguments), emit


_call = intrinsic(prefer_literal=True)(_fortran)


@compiled
def _inverse_root(kernel: Floats, noise: Floats, root: Floats) -> bool:
    size, status = len(root), np.zeros(1, np.intc)
    for extra in (0.0, 1e-3, 1e-2, 1e-1, 1.0):
        for row in range(size):
            source, target = kernel[row, row:size], root[row, row:]
            for at in range(len(target)):
                target[at] = source[at]
            target[0] += noise[row] + extra
        _call("spotrf", (_L, size, root, size, status))
        if status[0] == 0:
            _invert(root)
            return True
    return False


@compiled
def _invert(root: Floats) -> None:
    """In place, in ever larger blocks: [[A, B], [0, C]]⁻¹ = [[A⁻¹, −A⁻¹ B C⁻¹], [0, C⁻¹]]."""
    size, status, width = len(root), np.zeros(1, np.intc), _DIRECT
    for start in range(0, size, width):
        _call("strtri", (_L, _N, min(width, size - start), root[start:, start:], size, status))
    while width < size:
        for middle in range(width, size, 2 * width):
            start, rest = middle - width, min(width, size - middle)
            first, corner, last = (
                root[start:, start:],
                root[start:, middle:],
                root[middle:, middle:],
            )
            _call("strmm", (_R, _L, _N, _N, rest, width, 1.0, first, size, corner, size))
            _call("strmm", (_L, _L, _N, _N, rest, width, -1.0, last, size, corner, size))
        width *= 2


@compiled
def _slopes(kernel: Floats, root: Floats, solved: Floats) -> Floats:
    """By A, they are A⁻¹ − n A⁻¹Y Y'A⁻¹ / tr(Y'A⁻¹Y). `solved` comes as Y, and becomes A⁻¹Y."""
    (size, rank), squares = solved.shape, 1e-12
    _call("strmm", (_R, _L, _T, _N, rank, size, 1.0, root, size, solved, rank))
    for whitened in solved.flat:
        squares += float(whitened) ** 2
    _call("strmm", (_R, _L, _N, _N, rank, size, 1.0, root, size, solved, rank))
    _call("slauum", (_L, size, root, size, np.zeros(1, np.intc)))
    _call("ssyrk", (_L, _T, size, rank, -size / squares, solved, rank, 1.0, root, size))
    by_noise = np.empty(size)
    for row in range(size):
        by_noise[row] = root[row, row]
        for column in range(size):
            kernel[row, column] *= root[row, column]
        for column in range(size, kernel.shape[1]):
            kernel[row, column] = 0
    return by_noise
