from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from . import _engine, _exchange, _indexing
from ._arguments import FLOATING, HALF, Ints, distinct_axes, ints, require, spread
from ._engine import DType

Operand: TypeAlias = "Tensor | float"
Self = TypeVar("Self", bound="Tensor")


class Tensor(_engine.TensorBase):
    """A strided array on some device. Make one with `kinema.tensor`, `kinema.from_dlpack`, `kinema.zeros` and so on."""

    __slots__ = ()
    __array_priority__ = 1000  # NumPy's numbers leave mixed arithmetic to this class

    # Reading

    def size(self, dim: int) -> int:
        return self.shape[dim]

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self.select(0, i) for i in range(len(self)))

    def tolist(self) -> Any:
        return _readable(self).tolist()

    def item(self) -> Any:
        require(self.numel() == 1, f"item: expected one element, got the shape {self.shape}")
        return _readable(self).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else format(repr(self), spec)

    def __repr__(self) -> str:
        parts = [np.array2string(_readable(self), precision=4, separator=", ", prefix="tensor(")]
        parts += [f"shape={self.shape}"] if self.numel() == 0 else []
        parts += [f"dtype=kinema.{self.dtype.name}"] if self.dtype != DType.float32 else []
        parts += [f"device={self.device!r}"] if self.device != "cpu" else []
        parts += ["requires_grad=True"] if self.requires_grad else []
        return f"tensor({', '.join(parts)})"

    # Other libraries

    def numpy(self) -> npt.NDArray[Any]:
        """An array on the same memory."""
        require(self.device == "cpu", f"numpy: the tensor is on {self.device}. Use cpu() first")
        require(self.dtype != DType.bfloat16, "numpy: NumPy has no bfloat16. Use to(kinema.float32) first")
        return np.from_dlpack(self)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _exchange.dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        require(not self.requires_grad, "a tensor in a graph cannot be shared with another library. Use detach() first")
        lent = _engine.lend(self.clone() if copy else self, 1 if stream is None else stream)
        return lent.__dlpack__(max_version=max_version, dl_device=dl_device)

    def __reduce__(self) -> tuple[Any, ...]:
        require(self.is_leaf, "only a leaf can be pickled or deep-copied. Use detach() first")
        return _unpickle, (type(self), _readable(self), self.dtype.name, self.device, self.requires_grad)

    # Autograd

    @property
    def grad(self) -> Tensor | None:
        """What `backward` has added up for this leaf. Only None can be assigned."""
        return _engine.gradient_of(self) if self.requires_grad else None

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        require(value is None, "grad can only be set to None. Use grad.copy_() to change a gradient")
        if self.requires_grad:
            _engine.clear_gradient(self)

    def requires_grad_(self: Self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def detach(self) -> Tensor:
        return _engine.detach(self)

    def backward(self, gradient: Tensor | None = None, retain_graph: bool = False) -> None:
        _engine.backward(self, gradient, retain_graph)

    # Copies. All but `clone` share the memory if it already is what was asked for.

    def to(self, device: str | DType | None = None, dtype: DType | None = None) -> Tensor:
        """To a device, a type, or both."""
        if isinstance(device, DType):
            device, dtype = None, device
        moved = self if device is None else _engine.to_device(self, device)
        return moved if dtype is None else _engine.to_dtype(moved, dtype)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def contiguous(self) -> Tensor:
        return _engine.contiguous(self)

    def clone(self) -> Tensor:
        return _engine.clone(self)

    # Views

    def reshape(self, *shape: Ints) -> Tensor:
        return _engine.reshape(self, spread(shape))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        return _engine.flatten(self, start_dim, end_dim)

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Tensor:
        return _engine.unflatten(self, dim, sizes)

    def unsqueeze(self, dim: int) -> Tensor:
        return _engine.unsqueeze(self, dim)

    def squeeze(self, dim: Ints | None = None) -> Tensor:
        for axis in sorted(range(self.ndim) if dim is None else distinct_axes(dim, self.ndim), reverse=True):
            self = _engine.squeeze(self, axis)
        return self

    def permute(self, *dims: Ints) -> Tensor:
        return _engine.permute(self, spread(dims))

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        return _engine.transpose(self, dim0, dim1)

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    def movedim(self, source: Ints, destination: Ints) -> Tensor:
        if isinstance(source, int) and isinstance(destination, int):
            return _engine.movedim(self, source, destination)
        moved, places = distinct_axes(source, self.ndim), distinct_axes(destination, self.ndim)
        require(len(moved) == len(places), f"movedim: the axes {source} do not fit the places {destination}")
        chosen = dict(zip(places, moved, strict=True))
        others = (axis for axis in range(self.ndim) if axis not in moved)
        return self.permute([chosen[place] if place in chosen else next(others) for place in range(self.ndim)])

    def expand(self, *sizes: Ints) -> Tensor:
        return _engine.expand(self, spread(sizes))

    def narrow(self, dim: int, start: SupportsIndex, length: int) -> Tensor:
        require(not isinstance(start, Tensor) or start.dtype != DType.bool, "narrow: the start must be an integer")
        return _engine.narrow(self, dim, operator.index(start), length)

    def select(self, dim: int, index: int) -> Tensor:
        return _engine.squeeze(self.narrow(dim, index, 1), dim)

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        total = self.size(dim)
        if isinstance(split_size, int):
            require(split_size > 0 or split_size == total, f"split: the size must be positive, got {split_size}")
            split_size = [min(split_size, total - start) for start in range(0, total or 1, split_size or 1)]
        require(sum(split_size) == total, f"split: the sizes {split_size} do not add up to {total}")
        return tuple(self.narrow(dim, sum(split_size[:i]), size) for i, size in enumerate(split_size))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        require(chunks > 0, f"chunk: the number of parts must be positive, got {chunks}")
        return self.split(-(-self.size(dim) // chunks) or [0] * chunks, dim)

    def __getitem__(self, index: _indexing.Index) -> Tensor:
        return _indexing.read(self, index)

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        return _engine.index_select(self, dim, _indexing.as_vector(index))

    def index_add(self, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
        """For floating-point tensors. Entries that share an index are added in a fixed order."""
        if self.ndim == 0:
            return self.flatten().index_add(dim, index, source.flatten(), alpha=alpha).reshape(())
        target, rows = self.movedim(dim, 0), source.movedim(dim, 0)
        fits = rows.shape == (index.numel(), *target.shape[1:])
        require(fits, f"index_add: {source.shape} and the index {index.shape} do not fit axis {dim} of {self.shape}")
        sums = _engine.segment_sum(rows[None, ..., None].flatten(2), _indexing.as_vector(index)[None], len(target))
        return self.add(sums.reshape(target.shape).movedim(0, dim), alpha=alpha).to(self.dtype)

    # Arithmetic

    def add(self, other: Operand, *, alpha: float = 1) -> Tensor:
        return _with_multiple(_engine.add, self, other, alpha)

    def sub(self, other: Operand, *, alpha: float = 1) -> Tensor:
        return _with_multiple(_engine.sub, self, other, alpha)

    def mul(self, other: Operand) -> Tensor:
        return _binary(_engine.mul, self, other)

    def div(self, other: Operand) -> Tensor:
        return _binary(_engine.div, self, other)

    def pow(self, exponent: Operand) -> Tensor:
        return _binary(_engine.pow, self, exponent)

    def neg(self) -> Tensor:
        return _engine.neg(self)

    def abs(self) -> Tensor:
        return _engine.abs(self)

    def matmul(self, other: Tensor) -> Tensor:
        return _engine.matmul(self, other)

    def __add__(self, other: Operand) -> Tensor:
        return self.add(other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.sub(other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.mul(other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.div(other)

    __radd__, __rmul__, __pow__, __neg__, __abs__, __matmul__ = add, mul, pow, neg, abs, matmul

    def __rsub__(self, other: Operand) -> Tensor:
        return _binary(_engine.sub, other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return _binary(_engine.div, other, self)

    def __rpow__(self, other: Operand) -> Tensor:
        return _binary(_engine.pow, other, self)

    def lerp(self, end: Tensor, weight: Operand) -> Tensor:
        return _engine.lerp(self, end, _operand(weight, self))

    def floor(self) -> Tensor:
        return _engine.floor(self)

    def exp(self) -> Tensor:
        return _engine.exp(self)

    def log(self) -> Tensor:
        return _engine.log(self)

    def sqrt(self) -> Tensor:
        return _engine.sqrt(self)

    def sin(self) -> Tensor:
        return _engine.sin(self)

    def cos(self) -> Tensor:
        return _engine.cos(self)

    def tanh(self) -> Tensor:
        return _engine.tanh(self)

    def sigmoid(self) -> Tensor:
        return _engine.sigmoid(self)

    # In place. These are not recorded, so they take tensors of a graph only under no_grad.

    def copy_(self: Self, source: Operand) -> Self:
        value = _operand(source, self)
        if isinstance(value, Tensor):
            _engine.copy_(writable(self, value), value)
        else:
            _engine.fill_(writable(self), value)
        return self

    def fill_(self: Self, value: float) -> Self:
        return self.copy_(value)

    def index_copy_(self: Self, dim: int, index: Tensor, source: Tensor) -> Self:
        """The indices must be distinct."""
        _indexing.copy_entries(writable(self, source), dim, _indexing.as_vector(index), source)
        return self

    def __setitem__(self, index: _indexing.Index, value: Operand) -> None:
        _indexing.write(writable(self, value), index, value)

    def _update(self, result: Tensor) -> Tensor:
        """`x += y` makes a new tensor where it has to be recorded, and otherwise changes x."""
        if result.requires_grad:
            require(not (self.is_leaf and self.requires_grad), "a leaf can be changed in place only under no_grad")
            return result
        fits = result.shape == self.shape and (self.dtype in FLOATING or result.dtype not in FLOATING)
        require(fits, f"{result.dtype.name} {result.shape} does not fit into {self.dtype.name} {self.shape}")
        return self.copy_(result)

    def __iadd__(self, other: Operand) -> Tensor:
        return self._update(self + other)

    def __isub__(self, other: Operand) -> Tensor:
        return self._update(self - other)

    def __imul__(self, other: Operand) -> Tensor:
        return self._update(self * other)

    def __itruediv__(self, other: Operand) -> Tensor:
        return self._update(self / other)

    # Comparing and choosing

    def eq(self, other: Operand) -> Tensor:
        return _binary(_engine.eq, self, other)

    def ne(self, other: Operand) -> Tensor:
        return ~_binary(_engine.eq, self, other)

    def lt(self, other: Operand) -> Tensor:
        return _binary(_engine.lt, self, other)

    def le(self, other: Operand) -> Tensor:
        return _binary(_engine.le, self, other)

    def gt(self, other: Operand) -> Tensor:
        return _binary(_engine.lt, other, self)

    def ge(self, other: Operand) -> Tensor:
        return _binary(_engine.le, other, self)

    __lt__, __le__, __gt__, __ge__ = lt, le, gt, ge

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.eq(other) if isinstance(other, _OPERANDS) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.ne(other) if isinstance(other, _OPERANDS) else NotImplemented

    def __hash__(self) -> int:
        return id(self)

    def __invert__(self) -> Tensor:
        return _mask(self).eq(0)

    def __and__(self, other: Tensor) -> Tensor:
        return _mask(self) * _mask(other)

    def __or__(self, other: Tensor) -> Tensor:
        return _mask(self) + _mask(other)

    def isfinite(self) -> Tensor:
        return _engine.isfinite(self)

    def masked_fill(self, mask: Tensor, value: Operand) -> Tensor:
        require(
            not isinstance(value, Tensor) or value.ndim == 0, "masked_fill takes one value. kinema.where takes many"
        )
        return where(mask, value.to(self.dtype) if isinstance(value, Tensor) else value, self).to(self.dtype)

    def maximum(self, other: Tensor) -> Tensor:
        return _extreme(self, other, Tensor.gt)

    def minimum(self, other: Tensor) -> Tensor:
        return _extreme(self, other, Tensor.lt)

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        require(min is not None or max is not None, "clamp needs a min or a max")
        low, high = -np.inf if min is None else min, np.inf if max is None else max
        if self.dtype in FLOATING and not isinstance(low, Tensor) and not isinstance(high, Tensor) and low <= high:
            return _engine.clamp(self, low, high)
        for bound, passes, extreme in (min, Tensor.ge, Tensor.maximum), (max, Tensor.le, Tensor.minimum):
            if isinstance(bound, Tensor):
                self = extreme(self, bound)
            elif bound is not None:
                self = where(passes(self, bound) | (self != self), self, bound)
        return self

    # Reductions. No `dim` means all axes.

    def sum(self, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
        return _engine.sum(self.to(dtype), ints(dim), keepdim).to(dtype)

    def mean(self, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
        return _engine.mean(self.to(dtype), ints(dim), keepdim)

    def amax(self, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
        return _engine.amax(self, ints(dim), keepdim)

    def amin(self, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
        return _engine.amin(self, ints(dim), keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return _over_axes(_engine.argmax, self, dim, keepdim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return _over_axes(_engine.argmin, self, dim, keepdim)

    def logsumexp(self, dim: Ints, keepdim: bool = False) -> Tensor:
        return _over_axes(_engine.logsumexp, self, dim, keepdim)

    def softmax(self, dim: int, dtype: DType | None = None) -> Tensor:
        return _engine.softmax(self.to(dtype), dim)

    def log_softmax(self, dim: int, dtype: DType | None = None) -> Tensor:
        logits = self.to(dtype)
        x = widened(logits)
        if x.numel() > 0:
            x = x - x.detach().amax(dim, keepdim=True)
        return (x - x.logsumexp(dim, keepdim=True)).to(logits.dtype if logits.dtype in HALF else None)


_engine.set_tensor_class(Tensor)

_OPERANDS: tuple[type[Any], ...] = (Tensor, numbers.Real, np.bool_)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """As in PyTorch, a part of shape [0] fits any others."""
    joined = [part for part in tensors if not isinstance(part, Tensor) or part.shape != (0,)]
    return _engine.cat(joined, dim) if joined else _engine.cat(tensors, 0)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _engine.cat([part.unsqueeze(dim) for part in tensors], dim)


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    return _engine.where(condition, _operand(input, condition), _operand(other, condition))


def widened(x: Tensor) -> Tensor:
    return x.to(DType.float32) if x.dtype in HALF else x


def writable(target: Tensor, source: Operand = 0) -> Tensor:
    in_graph = target.requires_grad or (isinstance(source, Tensor) and source.requires_grad)
    require(
        not (in_graph and _engine.is_grad_enabled()),
        "a write in place is not recorded, so it would lose a gradient. Use no_grad, detach(), or kinema.where",
    )
    return target.detach()


def _readable(x: Tensor) -> npt.NDArray[Any]:
    return x.detach().to("cpu", DType.float32 if x.dtype == DType.bfloat16 else None).numpy()


def _unpickle(kind: type[Tensor], values: npt.NDArray[Any], dtype: str, device: str, requires_grad: bool) -> Tensor:
    return kind(_exchange.tensor(values, dtype=DType[dtype], device=device)).requires_grad_(requires_grad)


def _operand(value: Any, beside: Tensor) -> Operand:
    """The engine holds a number as a double, so one that has another type or more digits becomes a tensor."""
    if isinstance(value, Tensor) or type(value) is float:
        return value
    if isinstance(value, bool | np.bool_) or (isinstance(value, numbers.Integral) and abs(int(value)) > 2**53):
        return _exchange.tensor(value, device=beside.device)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError(f"expected a tensor or a number, got {type(value).__name__}. kinema.tensor converts arrays")


def _binary(op: Callable[[Operand, Operand], Tensor], a: Operand, b: Operand) -> Tensor:
    if isinstance(a, Tensor):
        return op(a, _operand(b, a))
    return op(_operand(a, b), b) if isinstance(b, Tensor) else _binary(op, _exchange.tensor(a), b)


def _with_multiple(op: Callable[[Operand, Operand], Tensor], a: Tensor, b: Operand, factor: float) -> Tensor:
    """op(a, factor * b), rounded once."""
    if factor == 1:
        return _binary(op, a, b)
    dtype = _engine.result_dtype(a, _operand(b, a))
    require(dtype in FLOATING or not isinstance(factor, float), f"alpha must be whole for {dtype.name}, got {factor}")
    return _binary(op, a, (widened(b.to(dtype)) if isinstance(b, Tensor) else b) * factor).to(dtype)


def _mask(x: Tensor) -> Tensor:
    require(x.dtype == DType.bool, f"~, & and | take tensors of bool, got {x.dtype.name}")
    return x


def _extreme(a: Tensor, b: Tensor, beats: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A NaN wins, and a tie shares the gradient."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        raise TypeError("maximum and minimum take two tensors. clamp takes a number")
    winner = where(beats(a, b) | (a != a), a, b)
    return _engine.straight_through(winner, where(a == b, (a + b) / 2, winner)) if winner.requires_grad else winner


def _over_axes(op: Callable[[Tensor, int, bool], Tensor], x: Tensor, dim: Ints | None, keepdim: bool) -> Tensor:
    """A reduction of one axis, over several at once."""
    if isinstance(dim, int):
        return op(x, dim, keepdim)
    axes = distinct_axes(range(x.ndim) if dim is None else dim, x.ndim)
    if x.ndim == 0:
        return op(x, 0, keepdim)
    require(len(axes) > 0, "expected at least one axis to reduce")
    result = op(x.movedim(axes, range(len(axes))).flatten(0, len(axes) - 1), 0, False)
    return result.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keepdim else result
