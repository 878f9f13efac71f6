"""Runs a kernel's PTX on a CPU, so that what the compiler made of it can be tested without a card.

A warp's 32 lanes are the entries of NumPy arrays, and each warp runs alone up to its next barrier.
It knows the instructions that our kernel uses, and refuses all others.

`launch` raises `Fault` for what a card would punish, or would get right only by luck:

- an access that is out of bounds or misaligned, or a write to an argument
- a read of a register or of memory that nothing has written, or a result that is left unwritten
- two threads at one byte with no barrier between them, if one of them writes
- a warp-wide instruction that some lanes miss, or a barrier that some threads miss
- a matrix whose rows meet in one bank of shared memory, which a card would load slowly

A product's sums are rounded once, and approximate instructions are exact. A card differs from that
in the last bits. Nothing here says how long a kernel takes.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_LANES = np.arange(32)
_ALL = np.ones(32, bool)
_KINDS = {"b": "u", "u": "u", "s": "i", "f": "f"}
_TYPES = {f"{x}{8 * n}": np.dtype(f"{_KINDS[x]}{n}") for x in "bus" for n in (1, 2, 4, 8)}
_TYPES |= {"f32": np.dtype("f4"), "pred": np.dtype(bool)}
_U32, _F32, _PREDICATE = _TYPES["u32"], _TYPES["f32"], _TYPES["pred"]
_WARP_WIDE = ("bar", "ldmatrix", "mma", "shfl")
_ARRAY_BITS = 40  # a pointer holds its array's number above these
_SHARED_START = 1024  # not 0, so that an address that forgets it is out of bounds
_NOBODY, _SEVERAL = -1, -2

# Where each lane's numbers lie in the matrices of a product, as (rows, columns) by lane and number.
_QUAD, _IN_QUAD = _LANES[:, None] >> 2, _LANES[:, None] & 3
_LEFT = _QUAD + np.r_[0, 0, 8, 8, 0, 0, 8, 8], 2 * _IN_QUAD + np.r_[0, 1, 0, 1, 8, 9, 8, 9]
_RIGHT = 2 * _IN_QUAD + np.r_[0, 1, 8, 9], _QUAD + np.r_[0, 0, 0, 0]
_SUMS = _QUAD + np.r_[0, 0, 8, 8], 2 * _IN_QUAD + np.r_[0, 1, 0, 1]

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda x, y, z: x * y + z,
    "fma": lambda x, y, z: (np.float64(x) * y + z).astype(_F32),
    "neg": np.negative,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "mov": lambda x: x,
    "cvta.to.global": lambda x: x,
    "div.full": np.divide,
    "rcp.approx": np.reciprocal,
    "ex2.approx.ftz": lambda x: np.where(x < -126, _F32.type(0), np.exp2(x)),
}
_ARITHMETIC |= {f"{x}.lo": _ARITHMETIC[x] for x in ("mul", "mad")} | {"fma.rn": _ARITHMETIC["fma"]}
_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}


class Fault(Exception):
    """The kernel did something that PTX forbids or leaves undefined."""


def launch(
    ptx: str,
    arguments: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
    grid: tuple[int, int],
    threads: int,
    shared_bytes: int,
) -> None:
    """Fill `results`. The kernel gets a pointer to each argument, and then to each result."""
    program = _Program(ptx)
    arrays = [_Memory(f"argument {i}", x, is_given=True) for i, x in enumerate(arguments)]
    arrays += [_Memory(f"result {i}", x, is_given=False) for i, x in enumerate(results)]
    clock = itertools.count()
    with np.errstate(all="ignore"):
        for y, x in np.ndindex(grid[::-1]):
            shared = _Memory("shared memory", np.empty(shared_bytes, np.uint8), is_given=False)
            began = next(clock)
            block = _Block(program, arrays, shared, (x, y), began, began)
            warps = [_Warp(block, first).run() for first in range(0, threads, 32)]
            while (barriers := {next(warp, None) for warp in warps}) != {None}:
                if len(barriers) > 1 or next(iter(barriers))[1] not in (None, threads):
                    raise Fault(f"block {x, y}: not all threads meet at one barrier: {barriers}")
                block.now = next(clock)
    for result, memory in zip(results, arrays[len(arguments) :], strict=True):
        if unwritten := np.count_nonzero(memory.written_at < 0):
            raise Fault(f"{unwritten} bytes of {memory.name} were never written")
        result[...] = memory.bytes.view(result.dtype).reshape(result.shape)


@dataclass(frozen=True)
class _Instruction:
    text: str
    guard: str | None
    name: str
    words: tuple[str, ...]  # of the name, which dots divide
    operands: tuple[str | tuple[str, ...], ...]


class _Program:
    def __init__(self, ptx: str) -> None:
        head, _, body = re.sub(r"//.*", "", ptx).partition(".entry")
        signature, _, body = body.partition("{")
        self.parameters = re.findall(r"\.param .*?(\w+)\s*[,)]", signature)
        self.shared_names = re.findall(r"\.extern \.shared .*?(\w+)\[\]", head)
        declared = re.findall(r"\.reg \.(\w+)\s+(%[a-z]+)<", body)
        self.register_bytes = {prefix: _TYPES[kind].itemsize for kind, prefix in declared}
        self.instructions: list[_Instruction] = []
        self.labels: dict[str, int] = {}
        body = re.sub(r"(?m)^\s*\.(reg|pragma|loc)\b.*", "", body[: body.rindex("ret;") + 4])
        for label, text in re.findall(r"\s*(?:([$\w]+):|([^;]+);)", body):
            if label:
                self.labels[label] = len(self.instructions)
                continue
            text = " ".join(text.split())
            guard, name, rest = re.fullmatch(r"(?:@(\S+) )?(\S+) ?(.*)", text).groups()
            operands = tuple(
                tuple(x[1:-1].split(",")) if x[0] == "{" else x
                for x in re.findall(r"\{.*?\}|[^,]+", rest.replace(" ", ""))
            )
            self.instructions.append(
                _Instruction(text, guard, name, tuple(name.split(".")), operands)
            )


class _Memory:
    """Bytes, each of which knows who last read and wrote it, and between which two barriers."""

    def __init__(self, name: str, array: np.ndarray, is_given: bool) -> None:
        self.name, self.is_given = name, is_given
        self.bytes = np.frombuffer(bytearray(array.tobytes()), np.uint8)
        shape = 4, 0 if is_given else array.nbytes
        self.writer, self.written_at, self.reader, self.read_at = np.full(shape, _NOBODY, np.int32)

    def load(self, block: "_Block", who: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
        at = self._places(starts, size)
        if not self.is_given:
            if (self.written_at[at] < 0).any():
                raise Fault(f"it reads {self.name} that nothing has written")
            if block.races(who, self.writer[at], self.written_at[at]).any():
                raise Fault(f"it reads {self.name} that another thread wrote, with no barrier")
            has_others = block.races(who, self.reader[at], self.read_at[at])
            self.reader[at], self.read_at[at] = who, block.now
            self.reader[at[has_others | (self.reader[at] != who)]] = _SEVERAL
        return self.bytes[at]

    def store(self, block: "_Block", who: np.ndarray, starts: np.ndarray, data: np.ndarray) -> None:
        at = self._places(starts, data.shape[1])
        if self.is_given:
            raise Fault(f"it writes to {self.name}")
        if block.races(who, self.reader[at], self.read_at[at]).any():
            raise Fault(f"it writes {self.name} that another thread read, with no barrier")
        has_others = block.races(who, self.writer[at], self.written_at[at])
        self.bytes[at], self.writer[at], self.written_at[at] = data, who, block.now
        if has_others.any() or (self.writer[at] != who).any():
            raise Fault(f"it writes {self.name} that another thread wrote, with no barrier")

    def _places(self, starts: np.ndarray, size: int) -> np.ndarray:
        if starts.min() < 0 or starts.max() + size > len(self.bytes):
            raise Fault(f"it is out of the bounds of {self.name}")
        if (starts % size).any():
            raise Fault(f"it is misaligned in {self.name}")
        return starts[:, None] + np.arange(size)


@dataclass
class _Block:
    program: _Program
    arrays: list[_Memory]
    shared: _Memory
    index: tuple[int, int]
    began: int
    now: int  # each barrier, and each new block, moves it on

    def races(self, who: np.ndarray, other: np.ndarray, when: np.ndarray) -> np.ndarray:
        """No barrier orders this block against the others."""
        return (when == self.now) & (other != who) | (when >= 0) & (when < self.began)


class _Warp:
    def __init__(self, block: _Block, first_thread: int) -> None:
        self.block, self.threads, self.active = block, first_thread + _LANES, _ALL
        known = {"%tid.x": self.threads, "%ctaid.x": block.index[0], "%ctaid.y": block.index[1]}
        known |= dict.fromkeys(block.program.shared_names, _SHARED_START)
        self.registers = {name: np.full(32, x, _U32) for name, x in known.items()}
        self.unwritten: dict[str, np.ndarray] = {}  # the lanes, of registers that only some wrote

    def run(self) -> Iterator[tuple[int, int | None]]:
        """Yields the number of each barrier, and the threads that it waits for if it names them."""
        program, paths = self.block.program, {0: _ALL}  # the lanes that are at each instruction

        def go(to: int, lanes: np.ndarray) -> None:
            if to in paths:
                lanes = lanes | paths[to]
            if lanes is _ALL or lanes.any():
                paths[to] = _ALL if lanes is _ALL or lanes.all() else lanes

        def is_ready(at: int) -> bool:
            return paths[at] is _ALL or program.instructions[at].words[0] not in _WARP_WIDE

        while paths:
            at = min(filter(is_ready, paths), default=min(paths))
            step, lanes = program.instructions[at], paths.pop(at)
            kind, self.active = step.words[0], lanes
            try:
                if step.guard:
                    holds = self.get(step.guard.lstrip("!"), _PREDICATE) ^ (step.guard[0] == "!")
                    self.active = lanes & holds
                if kind in _WARP_WIDE and not self.active.all():
                    raise Fault("some lanes miss it")
                if kind in ("bra", "ret"):
                    if kind == "bra":
                        go(program.labels[step.operands[0]], self.active)
                    lanes = lanes & ~self.active
                elif step.name == "bar.sync":
                    number, *count = map(int, step.operands)
                    yield number, next(iter(count), None)
                elif self.active is _ALL or self.active.any():
                    getattr(self, f"_{kind}", self._arithmetic)(step, *step.operands)
            except Fault as fault:
                where = f"block {self.block.index}, warp {self.threads[0] // 32}"
                raise Fault(f"{where}, `{step.text}`: {fault}") from None
            go(at + 1, lanes)

    def get(self, operand: str, dtype: np.dtype) -> np.ndarray:
        x = self.registers.get(operand)
        if x is None and operand[0] != "%":
            return _constant(operand, dtype)
        if x is None or (
            operand in self.unwritten and (self.unwritten[operand] & self.active).any()
        ):
            raise Fault(f"nothing has written {operand}")
        return (x if x.itemsize == dtype.itemsize else x.astype(f"u{dtype.itemsize}")).view(dtype)

    def put(self, register: str, x: np.ndarray) -> None:
        size = self.block.program.register_bytes[register.rstrip("0123456789")]
        if x.itemsize < size:
            x = x.astype(f"{x.dtype.kind}{size}")
        x = x.view(f"u{size}")
        if self.active is _ALL:
            self.unwritten.pop(register, None)
        else:
            before = self.unwritten.get(register, _ALL ^ (register in self.registers))
            self.unwritten[register] = before & ~self.active
            x = np.where(self.active, x, self.registers.get(register, x))
        self.registers[register] = x

    def _side_by_side(self, operands: str | tuple[str, ...], dtype: np.dtype) -> np.ndarray:
        return np.stack([self.get(x, dtype) for x in _listed(operands)], axis=1)

    def _put_columns(self, registers: str | tuple[str, ...], columns: np.ndarray) -> None:
        for register, column in zip(_listed(registers), columns.T.copy(), strict=True):
            self.put(register, column)

    # ---- Within a lane

    def _arithmetic(self, step: _Instruction, to: str, *sources: str) -> None:
        name, _, kind = step.name.rpartition(".")
        if name in ("mul.wide", "mad.wide"):
            wide = _TYPES[f"{kind[0]}{2 * int(kind[1:])}"]
            x, y = (self.get(source, _TYPES[kind]).astype(wide) for source in sources[:2])
            return self.put(to, sum((self.get(z, wide) for z in sources[2:]), x * y))
        if name not in _ARITHMETIC or tuple in map(type, step.operands):
            raise NotImplementedError(step.text)
        return self.put(to, _ARITHMETIC[name](*[self.get(x, _TYPES[kind]) for x in sources]))

    def _shl(self, step: _Instruction, to: str, x: str, by: str) -> None:
        dtype = _TYPES[step.words[1]]
        shift = np.left_shift if step.words[0] == "shl" else np.right_shift
        self.put(to, shift(self.get(x, dtype), np.minimum(self.get(by, _U32), 64).astype(dtype)))

    _shr = _shl

    def _bfi(self, step: _Instruction, to: str, *sources: str) -> None:
        _require(step, r"bfi\.b32")
        field, base, start, length = (self.get(x, _U32) for x in sources)
        mask = ((1 << length) - 1) << start
        self.put(to, base & ~mask | field << start & mask)

    def _bfe(self, step: _Instruction, to: str, *sources: str) -> None:
        _require(step, r"bfe\.[us]32")
        dtype = _TYPES[step.words[1]]
        x, start, length = (self.get(source, dtype) for source in sources)
        self.put(to, x << 32 - start - length >> 32 - length)

    def _setp(self, step: _Instruction, to: str, *sources: str) -> None:
        _require(step, r"setp\.(eq|ne|lt|le|gt|ge)\.[bus]\d+")
        _, comparison, kind = step.words
        self.put(to, _COMPARISONS[comparison](*(self.get(x, _TYPES[kind]) for x in sources)))

    def _selp(self, step: _Instruction, to: str, x: str, y: str, choice: str) -> None:
        dtype = _TYPES[step.words[1]]
        self.put(to, np.where(self.get(choice, _PREDICATE), self.get(x, dtype), self.get(y, dtype)))

    def _cvt(self, step: _Instruction, to: str, *sources: str) -> None:
        _require(step, r"cvt\.(rn(\.relu)?\.b?f16x2\.f32|(rn\.f32|[us]\d+)\.[us]\d+)")
        *_, result, source = step.words
        if result in _TYPES:
            return self.put(to, self.get(sources[0], _TYPES[source]).astype(_TYPES[result]))
        x = self._side_by_side(sources[::-1], _F32)  # the first operand goes to the high half
        x = np.where(x <= 0, 0, x) if "relu" in step.words else x
        if result == "f16x2":
            halves = x.astype(np.float16).view(np.uint16)
        else:
            bits = x.view(_U32)
            kept, cut = bits >> 16, bits & 0xFFFF
            halves = (kept + ((cut > 0x8000) | (cut == 0x8000) & (kept % 2 == 1))).astype(np.uint16)
        return self.put(to, np.where(np.isnan(x), 0x7FFF, halves).view(_U32)[:, 0])

    # ---- Memory

    def _locate(self, step: _Instruction, address: str) -> tuple[_Memory, np.ndarray]:
        base, _, offset = address.strip("[]").partition("+")
        if "shared" in step.words:
            starts = self.get(base, _U32) + _constant(offset or "0", _U32)
            return self.block.shared, np.int64(starts[self.active]) - _SHARED_START
        starts = self.get(base, _TYPES["s64"])[self.active] + int(offset or 0)
        number = (int(starts[0]) + (1 << _ARRAY_BITS - 1) >> _ARRAY_BITS) - 1  # the nearest array
        if not 0 <= number < len(self.block.arrays):
            raise Fault("it points to no array")
        return self.block.arrays[number], starts - (number + 1 << _ARRAY_BITS)

    def _ld(self, step: _Instruction, to: str | tuple[str, ...], address: str) -> None:
        _require(step, r"ld\.(param\.[bu]64|(shared|global(\.nc)?)(\.v[24])?\.\w+)")
        dtype = _TYPES[step.words[-1]]
        if "param" in step.words:
            number = self.block.program.parameters.index(address.strip("[]"))
            return self.put(to, np.full(32, number + 1 << _ARRAY_BITS, dtype))
        memory, starts = self._locate(step, address)
        if "nc" in step.words and not memory.is_given:
            raise Fault(f"it reads {memory.name} through the cache that sees no writes")
        data = np.zeros((32, len(_listed(to)) * dtype.itemsize), np.uint8)
        who = self.threads[self.active, None]
        data[self.active] = memory.load(self.block, who, starts, data.shape[1])
        return self._put_columns(to, data.view(dtype))

    def _st(self, step: _Instruction, address: str, sources: str | tuple[str, ...]) -> None:
        _require(step, r"st\.(shared|global)(\.v[24])?\.\w+")
        memory, starts = self._locate(step, address)
        data = self._side_by_side(sources, _TYPES[step.words[-1]])[self.active].view(np.uint8)
        memory.store(self.block, self.threads[self.active, None], starts, data)

    # ---- Across a warp

    def _shfl(self, step: _Instruction, to: str, x: str, bits: str, last: str, lanes: str) -> None:
        _require(step, r"shfl\.sync\.bfly\.b32")
        if (self.get(last, _U32) != 31).any() or (~self.get(lanes, _U32)).any():
            raise NotImplementedError(step.text)
        self.put(to.partition("|")[0], self.get(x, _U32)[_LANES ^ self.get(bits, _U32) % 32])

    def _ldmatrix(self, step: _Instruction, to: tuple[str, ...], address: str) -> None:
        _require(step, r"ldmatrix\.sync\.aligned\.m8n8\.x[124](\.trans)?\.shared\.b16")
        memory, starts = self._locate(step, address)
        rows = memory.load(self.block, np.array(_SEVERAL), starts[: 8 * len(to)], 16)
        banks = np.sort(starts[: 8 * len(to)].reshape(-1, 8) // 16 % 8)
        if (banks != np.arange(8)).any():
            raise Fault("two rows of a matrix lie in one bank")
        matrices = rows.view(np.uint16).reshape(-1, 8, 8)
        if "trans" in step.words:
            matrices = matrices.transpose(0, 2, 1).copy()
        self._put_columns(to, matrices.view(_U32).reshape(-1, 32).T)

    def _mma(self, step: _Instruction, to: tuple[str, ...], *sources: tuple[str, ...]) -> None:
        _require(step, r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.(b?f16)\.\1\.f32")
        left, right = np.empty((16, 16)), np.empty((16, 8))
        for matrix, places, registers in ((left, _LEFT, sources[0]), (right, _RIGHT, sources[1])):
            halves = self._side_by_side(registers, _U32).view(np.uint16)
            is_bfloat = "bf16" in step.words
            matrix[places] = (
                (np.uint32(halves) << 16).view(_F32) if is_bfloat else halves.view("f2")
            )
        sums = (left @ right)[_SUMS] + self._side_by_side(sources[2], _F32)
        self._put_columns(to, sums.astype(_F32))


def _listed(operands: str | tuple[str, ...]) -> tuple[str, ...]:
    return (operands,) if isinstance(operands, str) else operands


def _require(step: _Instruction, pattern: str) -> None:
    if not re.fullmatch(pattern, step.name):
        raise NotImplementedError(step.text)


@functools.cache
def _constant(text: str, dtype: np.dtype) -> np.ndarray:
    bits = int(text[2:], 16) if text.startswith("0f") else int(text.rstrip("U"), 0)
    if dtype == _PREDICATE:
        return np.full(32, bits != 0)
    return np.full(32, bits % 256**dtype.itemsize, f"u{dtype.itemsize}").view(dtype)
