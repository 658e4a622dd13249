"""Short vectors of floats, which compiled code holds in SIMD registers.

Numba keeps an array in memory, so a running sum is loaded and stored for every term. A vector
supports + and × like an array, but stays in registers. LLVM splits it to suit the processor. The
bodies of the functions are their specification, and run only with the JIT disabled.
"""

import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

from dbnrun.arrays import Array

VECTOR_WIDTH = 64
LINE_WIDTH = 16  # floats in a cache line
HALF_LINE_WIDTH = 8
_FASTMATH_FLAGS = ["reassoc", "contract"]


def load_vector(flat: Array, offset: int) -> Array:
    return flat[offset : offset + VECTOR_WIDTH].copy()


def load_line(flat: Array, offset: int) -> Array:
    return flat[offset:][:LINE_WIDTH].copy()


def load_half_line(flat: Array, offset: int) -> Array:
    return flat[offset:][:HALF_LINE_WIDTH].copy()


def store_vector(flat: Array, offset: int, vector: Array) -> None:
    flat[offset:][: len(vector)] = vector


def add_folded(flat: Array, offset: int, vector: Array) -> None:
    """Add each cache line of `vector` to the line at `offset`."""
    flat[offset : offset + LINE_WIDTH] += vector.reshape(-1, LINE_WIDTH).sum(axis=0)


def prefetch(flat: Array, offset: int) -> None:
    """Prefetch the vector at `offset`, which may lie beyond the array."""


@cache
def register_intrinsics() -> None:
    """Register LLVM implementations of the functions above, and of + and × for vectors."""
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, models, register_model, type_callable

    class VectorType(types.Type):  # type: ignore[misc]
        def __init__(self, dtype: Any, width: int) -> None:
            self.element_type, self.width = dtype, width
            super().__init__(f"vector({dtype}, {width})")

    @register_model(VectorType)  # type: ignore[untyped-decorator]
    def create_model(manager: Any, vector: VectorType) -> Any:
        element_type = manager.lookup(vector.element_type).get_value_type()
        return models.PrimitiveModel(manager, vector, ir.VectorType(element_type, vector.width))

    def define(
        function: Any,
        argument_types: list[type],
        get_result_type: Callable[[Any, Any], Any],
        emit: Callable[[_Emitter], Any],
    ) -> None:
        def infer_type(a: Any, b: Any, c: Any = None) -> Any:
            is_match = all(map(isinstance, (a, b, c), argument_types))
            return get_result_type(a, b) if is_match else None

        type_callable(function)(lambda _: infer_type)
        lower_builtin(function, *argument_types)(lambda *call: emit(_Emitter(ir, *call)))

    def define_load(function: Any, width: int) -> None:
        define(function, address_types, lambda a, _: VectorType(a.dtype, width), _Emitter.load)

    address_types = [types.Array, types.Integer]
    define_load(load_vector, VECTOR_WIDTH)
    define_load(load_line, LINE_WIDTH)
    define_load(load_half_line, HALF_LINE_WIDTH)
    define(store_vector, [*address_types, VectorType], lambda *_: types.none, _Emitter.store)
    define(add_folded, [*address_types, VectorType], lambda *_: types.none, _Emitter.add_folded)
    define(prefetch, address_types, lambda *_: types.none, _Emitter.prefetch)
    define(operator.add, [VectorType, VectorType], lambda _, b: b, _Emitter.add)
    define(operator.mul, [VectorType, VectorType], lambda _, b: b, _Emitter.multiply)
    define(operator.mul, [types.Float, VectorType], lambda _, b: b, _Emitter.scale)


class _Emitter(NamedTuple):
    """A call that Numba is compiling. Each method writes one function's LLVM instructions."""

    ir: Any
    context: Any
    code: Any
    signature: Any
    values: Any

    def load(self) -> Any:
        return self.code.load(self._get_address(self.signature.return_type.width), align=4)

    def store(self) -> None:
        self.code.store(self.values[2], self._get_address(self.values[2].type.count), align=4)

    def add_folded(self) -> None:
        total = self.code.load(self._get_address(LINE_WIDTH), align=4)
        for first in range(0, VECTOR_WIDTH, LINE_WIDTH):
            line = self._shuffle_lanes(self.values[2], range(first, first + LINE_WIDTH))
            total = self.code.fadd(total, line, flags=_FASTMATH_FLAGS)
        self.code.store(total, self._get_address(LINE_WIDTH), align=4)

    def prefetch(self) -> None:
        int32, byte = self.ir.IntType(32), self.ir.IntType(8).as_pointer()
        value_type = self.ir.FunctionType(self.ir.VoidType(), [byte, int32, int32, int32])
        intrinsic = self.code.module.declare_intrinsic("llvm.prefetch", [byte], value_type)
        for line in range(VECTOR_WIDTH // LINE_WIDTH):
            offset = self.code.bitcast(
                self.code.gep(self._get_address(LINE_WIDTH), [int32(line)]), byte
            )
            self.code.call(
                intrinsic, [offset, int32(0), int32(2), int32(1)]
            )  # to read, soon, as data

    def add(self) -> Any:
        return self.code.fadd(*self.values, flags=_FASTMATH_FLAGS)

    def multiply(self) -> Any:
        return self.code.fmul(*self.values, flags=_FASTMATH_FLAGS)

    def scale(self) -> Any:
        number, vector = self.values
        first = self.code.insert_element(vector, number, self.ir.IntType(32)(0))
        return self.code.fmul(
            self._shuffle_lanes(first, [0] * vector.type.count), vector, flags=_FASTMATH_FLAGS
        )

    def _get_address(self, count: int) -> Any:
        """Return a pointer to `count` floats, at the array and offset of the call."""
        flat = self.context.make_array(self.signature.args[0])(
            self.context, self.code, self.values[0]
        )
        llvm_type = self.ir.VectorType(
            self.context.get_value_type(self.signature.args[0].dtype), count
        )
        return self.code.bitcast(self.code.gep(flat.data, [self.values[1]]), llvm_type.as_pointer())

    def _shuffle_lanes(self, vector: Any, lanes: Iterable[int]) -> Any:
        order = list(lanes)
        value_type = self.ir.VectorType(self.ir.IntType(32), len(order))
        return self.code.shuffle_vector(vector, vector, value_type(order))
