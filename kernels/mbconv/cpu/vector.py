"""A vector of LANES floats for numba, with versions for AVX-512, for AVX2 and for any processor.

Memory is reached as a flat array and an index. With NUMBA_BOUNDSCHECK=1, every such access is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from edge_infer.kernels.mbconv.cpu.targets import TARGET

LANES, ROWS, PACK = TARGET.lanes, TARGET.rows, TARGET.pack

_F32, _I16, _I32, _I64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
# Adding this leaves a float's nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23
# 2 ** x on [0, 1), within 1e-4, highest power first.
_POWER_OF_TWO = (0.0780245, 0.2260672, 0.6958335, 0.9999252)


class _Type(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, stored: Any) -> None:
        super().__init__(name)
        self.stored = stored


@register_model(_Type)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Type) -> None:
        super().__init__(manager, kind, kind.stored)


Vector = _Type("Vector", _FLOATS)
Tile = _Type("Tile", _FLOATS.as_pointer())  # ROWS vectors, which the compiler keeps in registers


class _Emitter:
    """LLVM's instruction builder, with what the operations below share."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.ir = context, builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), arguments)

    def by_register(self, work: Callable[..., Any], *vectors: Any) -> Any:
        """Apply an instruction to each half."""
        half = LANES // 2
        parts = [work(*(self.pick(vector, range(at, at + half)) for vector in vectors)) for at in (0, half)]
        return self.ir.shuffle_vector(*parts, _INTEGERS(list(range(LANES))))

    def pick(self, vector: Any, lanes: Any) -> Any:
        return self.ir.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(list(lanes)))

    def spread(self, scalar: Any) -> Any:
        return self.pick(self.ir.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0)), [0] * LANES)

    def fma(self, left: Any, right: Any, added: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, added)

    def address(self, array: Any, at: Any, kind: Any, count: int = 0) -> Any:
        """Of `count` elements from `at` on, as a pointer to `kind`."""
        if config.BOUNDSCHECK and count:
            for index in (at, self.ir.add(at, _I64(count - 1))):
                cgutils.do_boundscheck(self.context, self.ir, index, array.nitems)
        return self.ir.bitcast(self.ir.gep(array.data, [at]), kind.as_pointer())


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits instructions callable from a kernel. Scalars reach it as float32 or int64."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, given: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = zip(given, cgutils.unpack_tuple(builder, packed[0]), strict=True)
                made = emit(_Emitter(context, builder), *(_unwrap(context, builder, *pair) for pair in values))
                return context.get_dummy_value() if result == types.void else made

            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(lambda context, *given: typed(context, given))

    return define


def _unwrap(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value)
    if isinstance(kind, types.Number):
        return context.cast(builder, value, kind, types.float32 if isinstance(kind, types.Float) else types.int64)
    return value


def _all(value: float) -> Any:
    return _FLOATS([value] * LANES)


def _holds_floats(array: Any) -> bool:
    return bool(array._fe_type.dtype == types.float32)


def _define_operator(symbol: Any, result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    def fits(given: tuple[Any, ...]) -> Any:
        same = all(isinstance(a, b) if isinstance(b, type) else a == b for a, b in zip(given, arguments, strict=True))
        return result if same else None

    typer = (lambda a, b: fits((a, b))) if len(arguments) == 2 else (lambda a, b, c: fits((a, b, c)))
    type_callable(symbol)(lambda _: typer)
    lower_builtin(symbol, *arguments)(lambda _, builder, __, values: emit(builder, *values))


_define_operator(operator.add, Vector, (Vector, Vector), lambda b, x, y: b.fadd(x, y, flags=["contract"]))
_define_operator(operator.mul, Vector, (Vector, Vector), lambda b, x, y: b.fmul(x, y, flags=["contract"]))
_define_operator(operator.getitem, Vector, (Tile, types.Integer), lambda b, tile, row: b.load(b.gep(tile, [row])))
_define_operator(
    operator.setitem, types.void, (Tile, types.Integer, Vector), lambda b, tile, row, v: b.store(v, b.gep(tile, [row]))
)


@_operation(Tile)
def tile(emit: _Emitter, first: Any) -> Any:
    """ROWS vectors that all start as `first`."""
    rows = emit.ir.bitcast(cgutils.alloca_once(emit.ir, ir.ArrayType(_FLOATS, ROWS)), Tile.stored)
    for row in range(ROWS):
        emit.ir.store(first, emit.ir.gep(rows, [_I64(row)]))
    return rows


@_operation(Vector)
def splat(emit: _Emitter, value: Any) -> Any:
    return emit.spread(value)


@_operation(Vector)
def load(emit: _Emitter, array: Any, at: Any) -> Any:
    """From float32, or from float16 in an array of uint16."""
    kind = _FLOATS if _holds_floats(array) else ir.VectorType(ir.HalfType(), LANES)
    value = emit.ir.load(emit.address(array, at, kind, LANES), align=2)
    return value if _holds_floats(array) else emit.ir.fpext(value, _FLOATS)


@_operation(types.void)
def store(emit: _Emitter, array: Any, at: Any, value: Any) -> None:
    """As float32, as float16 in an array of uint16, or rounded in an array of int16."""
    if array._fe_type.dtype == types.uint16:
        value = emit.ir.fptrunc(value, ir.VectorType(ir.HalfType(), LANES))
    elif array._fe_type.dtype == types.int16:
        rounded = emit.ir.fadd(value, _all(_ROUNDER), flags=["contract"])
        value = emit.ir.trunc(emit.ir.bitcast(rounded, _INTEGERS), ir.VectorType(_I16, LANES))
    emit.ir.store(value, emit.address(array, at, value.type, LANES), align=2)


@_operation(Vector)
def dot(emit: _Emitter, sums: Any, operands: Any, at: Any, weights: Any, weights_at: Any) -> Any:
    """Add the product of PACK operands and each lane's PACK weights. Sums start as zeros, and are read by `settle`."""
    word = emit.ir.load(emit.address(operands, at, _F32, PACK), align=2)
    lanes = emit.ir.load(emit.address(weights, weights_at, _FLOATS, PACK * LANES), align=2)
    if PACK == 1:
        return emit.fma(emit.spread(word), lanes, sums)

    def instruction(total: Any, *factors: Any) -> Any:
        pairs = [emit.ir.bitcast(factor, ir.VectorType(_I16, LANES)) for factor in factors]
        if TARGET.name == "avx2":
            return emit.ir.add(total, emit.call("llvm.x86.avx2.pmadd.wd", total.type, *pairs))
        # LLVM upgrades this older form, in which pairs are typed as 32-bit lanes, to the one that it knows.
        return emit.call("llvm.x86.avx512.vpdpwssd.512", total.type, total, *factors)

    integers = (emit.ir.bitcast(vector, _INTEGERS) for vector in (sums, emit.spread(word), lanes))
    return emit.ir.bitcast(emit.by_register(instruction, *integers), _FLOATS)


@_operation(Vector)
def settle(emit: _Emitter, sums: Any) -> Any:
    return sums if PACK == 1 else emit.ir.sitofp(emit.ir.bitcast(sums, _INTEGERS), _FLOATS)


@_operation(types.float32)
def total(emit: _Emitter, value: Any) -> Any:
    while (count := value.type.count) > 1:
        value = emit.ir.fadd(emit.pick(value, range(count // 2)), emit.pick(value, range(count // 2, count)))
    return emit.ir.extract_element(value, _I32(0))


@_operation(Vector)
def maximum(emit: _Emitter, left: Any, right: Any) -> Any:
    """A NaN on either side may be lost."""
    return emit.ir.select(emit.ir.fcmp_ordered(">", left, right), left, right)


@_operation(Vector)
def logistic(emit: _Emitter, value: Any) -> Any:
    """1 / (1 + 2 ** value)."""
    return _logistic(emit, [value])[0]


@_operation(types.void)
def activate(emit: _Emitter, rows: Any) -> None:
    """Multiply each vector of a tile by its `logistic`."""
    places = [emit.ir.gep(rows, [_I64(row)]) for row in range(ROWS)]
    values = [emit.ir.load(place) for place in places]
    for place, value, share in zip(places, values, _logistic(emit, values), strict=True):
        emit.ir.store(emit.ir.fmul(value, share), place)


def _logistic(emit: _Emitter, values: list[Any]) -> list[Any]:
    """Step by step for all vectors, since each one's steps are a long chain that the processor must overlap."""
    return (_logistic_avx512 if TARGET.name == "avx512" else _logistic_anywhere)(emit, values)


def _powers_of_two(emit: _Emitter, fractions: list[Any]) -> list[Any]:
    powers = [_all(_POWER_OF_TWO[0])] * len(fractions)
    for coefficient in _POWER_OF_TWO[1:]:
        powers = [emit.fma(*pair, _all(coefficient)) for pair in zip(powers, fractions, strict=True)]
    return powers


def _logistic_avx512(emit: _Emitter, values: list[Any]) -> list[Any]:
    """These instructions saturate by themselves."""
    every_lane, current_rounding, downwards = _I16(-1), _I32(4), _I32(9)

    def run(
        name: str, *vectors: Any, before: tuple[Any, ...] = (), after: tuple[Any, ...] = (current_rounding,)
    ) -> Any:
        def instruction(*parts: Any) -> Any:
            return emit.call(f"llvm.x86.avx512.{name}", parts[0].type, *parts, *before, parts[0], every_lane, *after)

        return emit.by_register(instruction, *vectors)

    mantissas = _powers_of_two(emit, [run("mask.reduce.ps.512", value, before=(downwards,)) for value in values])
    powers = [run("mask.scalef.ps.512", *pair) for pair in zip(mantissas, values, strict=True)]
    return [run("rcp14.ps.512", divisor, after=()) for divisor in [emit.ir.fadd(power, _all(1)) for power in powers]]


def _logistic_anywhere(emit: _Emitter, values: list[Any]) -> list[Any]:
    build, shares = emit.ir, []
    for value in values:  # one at a time, since there are few registers
        for comparison, limit in (("<", _all(60)), (">", _all(-60))):
            value = build.select(build.fcmp_ordered(comparison, value, limit), value, limit)
        whole = build.fadd(build.fsub(value, _all(0.5)), _all(_ROUNDER))
        (mantissa,) = _powers_of_two(emit, [build.fsub(value, build.fsub(whole, _all(_ROUNDER)))])
        shifted = build.shl(build.bitcast(whole, _INTEGERS), _INTEGERS([23] * LANES))
        power = build.bitcast(build.add(build.bitcast(mantissa, _INTEGERS), shifted), _FLOATS)
        shares.append(build.fdiv(_all(1), build.fadd(power, _all(1))))
    return shares


@_operation(types.void)
def prefetch(emit: _Emitter, array: Any, at: Any) -> None:
    """Into the second-level cache. It reads nothing, so `at` may lie past the end."""
    emit.call("llvm.prefetch.p0", ir.VoidType(), emit.address(array, at, ir.IntType(8)), _I32(0), _I32(2), _I32(1))


@_operation(types.int64)
def atomic_read(emit: _Emitter, array: Any, at: Any) -> Any:
    return emit.ir.load_atomic(emit.address(array, at, _I64, 1), "acquire", 8)


@_operation(types.int64)
def atomic_add(emit: _Emitter, array: Any, at: Any, value: Any) -> Any:
    return emit.ir.atomic_rmw("add", emit.address(array, at, _I64, 1), value, "acq_rel")


@_operation(types.int64)
def atomic_raise(emit: _Emitter, array: Any, at: Any, value: Any) -> Any:
    """Make the element at least `value`, and return what it was."""
    return emit.ir.atomic_rmw("max", emit.address(array, at, _I64, 1), value, "acq_rel")


@_operation(types.void)
def pause(emit: _Emitter) -> None:
    if TARGET.needs:
        emit.call("llvm.x86.sse2.pause", ir.VoidType())


@_operation(types.void)
def give_way(emit: _Emitter) -> None:
    """Let another thread have this core."""
    emit.call("sched_yield", _I32)
