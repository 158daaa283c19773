from __future__ import annotations

import builtins
import math
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np
import numpy.typing as npt

from . import _creation, _engine, _exchange, _in_place, _indexing, _pointwise, _products, _random, _reductions, _shapes
from ._absent import absent
from ._arguments import FLOATING, PYTHON_TYPES, Ints, like, require
from ._engine import DType
from ._hooks import Hooks, RemovableHandle
from ._in_place import arithmetic, in_place
from ._types import device_named

if TYPE_CHECKING:
    from ._types import device as Device

Operand: TypeAlias = "Tensor | float"
Self = TypeVar("Self", bound="Tensor")


def _converting(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda self: self if self.dtype == dtype else _engine.to_dtype(self, dtype)


def _reflected(op: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: op(other, self)


class Tensor(_engine.TensorBase):
    """A strided array on some device. Make one with `kinema.tensor`, `kinema.from_dlpack`, `kinema.zeros` and so on."""

    __slots__ = ()
    __array_priority__ = 1000  # NumPy's numbers leave mixed arithmetic to this class

    def __init__(self, *data: Any) -> None:
        """As in PyTorch: of sizes it is empty, and of lists or an array a float32 copy."""
        if all(isinstance(size, int) for size in data):
            data = (_creation.empty(data or 0),)
        super().__init__(data[0] if isinstance(data[0], Tensor) else _exchange.tensor(data[0], DType.float32))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise absent("Tensor", name, dir(Tensor))

    # Reading

    @property
    def device(self) -> Device:
        return device_named(self._device)

    @property
    def is_cuda(self) -> builtins.bool:
        return self.device.type == "cuda"

    @overload
    def size(self) -> tuple[builtins.int, ...]: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> builtins.int | tuple[builtins.int, ...]:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: builtins.int | None = None) -> Any:
        return self._strides if dim is None else self._strides[dim]

    def dim(self) -> builtins.int:
        return self.ndim

    ndimension = dim

    def nelement(self) -> builtins.int:
        return self.numel()

    def element_size(self) -> builtins.int:
        return 2 if self.dtype == DType.bfloat16 else np.dtype(self.dtype.name).itemsize

    def is_floating_point(self) -> builtins.bool:
        return self.dtype in FLOATING

    def is_contiguous(self, memory_format: str = "contiguous") -> builtins.bool:
        return (self.movedim(1, -1) if memory_format == "channels_last" else self)._is_contiguous()

    def __len__(self) -> builtins.int:
        if self.ndim == 0:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (_engine.select(self, 0, i) for i in range(len(self)))

    def tolist(self) -> Any:
        return _readable(self).tolist()

    def item(self) -> Any:
        require(self.numel() == 1, f"item: expected one element, got the shape {self.shape}")
        return _readable(self).item()

    def __bool__(self) -> builtins.bool:
        return bool(self.item())

    def __float__(self) -> builtins.float:
        return float(self.item())

    def __int__(self) -> builtins.int:
        return int(self.item())

    def __index__(self) -> builtins.int:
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

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: builtins.bool | None = None) -> npt.NDArray[Any]:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return _exchange.dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[builtins.int, builtins.int] | None = None,
        dl_device: tuple[builtins.int, builtins.int] | None = None,
        copy: builtins.bool | None = None,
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
        """What `backward` has added up for this leaf."""
        gradient = _engine.gradient_of(self)
        return None if gradient is None else gradient.detach()

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        require(value is None or self.requires_grad, "only a tensor that requires a gradient can be given one")
        kept = None if value is None else value.detach().clone()
        _engine.clear_gradients([self])
        if kept is not None:
            _engine.backward(self, kept, False)

    @property
    def grad_fn(self) -> str | None:
        """The name of the op that made it."""
        return None if self.is_leaf else _engine.op_name(self)

    @property
    def data(self) -> Tensor:
        return _engine.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        _in_place.assign_data(self, value)

    def requires_grad_(self: Self, requires_grad: builtins.bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def detach(self) -> Tensor:
        return _engine.detach(self)

    def detach_(self: Self) -> Self:
        _engine.replace(self, self.detach())
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = False,
        create_graph: builtins.bool = False,
    ) -> None:
        refuse_second_order(create_graph)
        _engine.backward(self, gradient, bool(retain_graph))

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """`hook` sees the gradient of this result of an op, and may return another."""
        hooks = Hooks()

        def run(gradient: Tensor) -> Tensor:
            changed = hook(gradient) if hooks else None
            return gradient if changed is None else changed

        _engine.add_hook(self, run)
        return hooks.add(hook)

    # Conversions. They return the tensor itself if it already is what was asked for.

    def to(
        self,
        device: str | builtins.int | DType | Tensor | None = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
        memory_format: str | None = None,
    ) -> Tensor:
        """To a device, a type, both, or another tensor's."""
        if isinstance(device, DType | type):
            device, dtype = None, device
        elif isinstance(device, Tensor):
            dtype, device = device.dtype, device.device
        x = self if device is None else _engine.to_device(self, device_named(device))
        x = x if dtype is None else _engine.to_dtype(x, PYTHON_TYPES.get(dtype, dtype))
        x = x if memory_format is None else x.contiguous(memory_format)
        return x.clone() if copy else self._unless_copied(x)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: str | builtins.int = "cuda", non_blocking: builtins.bool = False) -> Tensor:
        return self.to(device)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other)

    def contiguous(self, memory_format: str = "contiguous") -> Tensor:
        if memory_format == "channels_last":
            return self._unless_copied(_engine.contiguous(self.movedim(1, -1)).movedim(-1, 1))
        return self if memory_format == "preserve" else self._unless_copied(_engine.contiguous(self))

    def _unless_copied(self, converted: Tensor) -> Tensor:
        return self if converted is self or _engine.shares_memory(converted, self) else converted

    # New tensors of this one's type and device

    def new_empty(self, *size: Ints, **options: Any) -> Tensor:
        return _creation.empty(*size, **like(self, options))

    def new_zeros(self, *size: Ints, **options: Any) -> Tensor:
        return _creation.zeros(*size, **like(self, options))

    def new_ones(self, *size: Ints, **options: Any) -> Tensor:
        return _creation.ones(*size, **like(self, options))

    def new_full(self, size: Ints, fill_value: Any, **options: Any) -> Tensor:
        return _creation.full(size, fill_value, **like(self, options))

    def new_tensor(self, data: Any, **options: Any) -> Tensor:
        return _exchange.tensor(data, **like(self, options))

    # Ops that are only methods

    def view(self, *shape: Ints, size: Ints = ()) -> Tensor:
        """Layouts here are not always PyTorch's, so it may have to copy. A write in place then still reaches this."""
        return _in_place.as_view(_engine.reshape(self, shape or size), self)

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def expand(self, *sizes: Ints) -> Tensor:
        return _engine.expand(self, sizes)

    def expand_as(self, other: Tensor) -> Tensor:
        return _engine.expand(self, other.shape)

    def repeat(self, *repeats: Ints) -> Tensor:
        return _engine.repeat(self, repeats)

    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> Tensor:
        return _engine.windows(self, dimension, size, step)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        return _engine.where(condition, self, _pointwise.operand(other, self))

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose(-1, -2)

    def __getitem__(self, index: _indexing.Index) -> Tensor:
        return _indexing.read(self, index)

    # In place

    copy_, fill_ = _in_place.copy_, _in_place.copy_

    def __setitem__(self, index: _indexing.Index, value: Operand) -> None:
        _indexing.write(self, index, value)

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """The indices must be distinct. It touches only those entries, as a cache of keys needs."""
        is_plain = _in_place.is_plain(self) and self.is_contiguous() and min(self.ndim, source.ndim) > 0
        if self.requires_grad or source.requires_grad or not is_plain:
            return _in_place.update(self, self.index_copy(dim, index, source))
        _engine.index_copy_(self, dim, _indexing.as_vector(index), source)
        return self

    def uniform_(
        self, a: builtins.float = 0, b: builtins.float = 1, *, generator: _random.Generator | None = None
    ) -> Tensor:
        return self.copy_(_random.rand(self.shape, generator=generator, device=self.device) * (b - a) + a)

    def normal_(
        self, mean: builtins.float = 0, std: builtins.float = 1, *, generator: _random.Generator | None = None
    ) -> Tensor:
        return self.copy_(_random.randn(self.shape, generator=generator, device=self.device) * std + mean)

    def bernoulli_(self, p: Operand = 0.5, *, generator: _random.Generator | None = None) -> Tensor:
        return self.copy_(_random.bernoulli(self, p, generator=generator))

    def random_(self, *bounds: builtins.int) -> Tensor:
        return self.copy_(_random.randint_like(self, *bounds))

    def fill_diagonal_(self, fill_value: builtins.float) -> Tensor:
        self.diagonal().fill_(fill_value)
        return self

    def exponential_(self, lambd: builtins.float = 1, *, generator: _random.Generator | None = None) -> Tensor:
        return self.copy_(
            (-(2**-25) - _random.rand(self.shape, generator=generator, device=self.device) * (1 - 2**-23)).log1p()
            / -lambd
        )

    def squeeze_(self, dim: Ints | None = None) -> Tensor:
        _engine.replace(self, self.squeeze(dim))
        return self

    def unsqueeze_(self, dim: builtins.int) -> Tensor:
        _engine.replace(self, self.unsqueeze(dim))
        return self

    # Operators

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _pointwise.eq(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _pointwise.ne(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __hash__(self) -> builtins.int:
        return id(self)

    def __contains__(self, value: Operand) -> builtins.bool:
        return bool((self == value).any())

    def __pos__(self) -> Tensor:
        return self

    def __lshift__(self, bits: Any) -> Tensor:
        return _pointwise.mul(self, 2**bits)

    def __rlshift__(self, number: Any) -> Tensor:
        return _pointwise.mul(number, 2**self)

    def __rshift__(self, bits: Any) -> Tensor:
        return _pointwise.floor_divide(self, 2**bits)

    def type(self, dtype: Any) -> Tensor:
        return self.to(getattr(dtype, "dtype", dtype))

    # kinema.exp(x) is x.exp(). These come last, since some hide Python's own names.

    add, sub, mul, div = _pointwise.add, _pointwise.sub, _pointwise.mul, _pointwise.div
    true_divide, floor_divide, remainder = _pointwise.true_divide, _pointwise.floor_divide, _pointwise.remainder
    fmod, pow, neg, abs, sign = _pointwise.fmod, _pointwise.pow, _pointwise.neg, _pointwise.abs, _pointwise.sign
    reciprocal, square, sqrt, rsqrt = _pointwise.reciprocal, _pointwise.square, _pointwise.sqrt, _pointwise.rsqrt
    exp, exp2, expm1, log, log2 = _pointwise.exp, _pointwise.exp2, _pointwise.expm1, _pointwise.log, _pointwise.log2
    log10, log1p, logaddexp, xlogy = _pointwise.log10, _pointwise.log1p, _pointwise.logaddexp, _pointwise.xlogy
    logit, erf, erfinv, sin, cos = _pointwise.logit, _pointwise.erf, _pointwise.erfinv, _pointwise.sin, _pointwise.cos
    tan, asin, acos, atan, atan2 = _pointwise.tan, _pointwise.asin, _pointwise.acos, _pointwise.atan, _pointwise.atan2
    hypot, sinc, sinh, cosh, tanh = _pointwise.hypot, _pointwise.sinc, _pointwise.sinh, _pointwise.cosh, _pointwise.tanh
    asinh, acosh, atanh, deg2rad = _pointwise.asinh, _pointwise.acosh, _pointwise.atanh, _pointwise.deg2rad
    rad2deg, sigmoid, relu, floor = _pointwise.rad2deg, _pointwise.sigmoid, _pointwise.relu, _pointwise.floor
    ceil, trunc, round, frac = _pointwise.ceil, _pointwise.trunc, _pointwise.round, _pointwise.frac
    lerp, addcmul, addcdiv, eq = _pointwise.lerp, _pointwise.addcmul, _pointwise.addcdiv, _pointwise.eq
    ne, lt, le, gt, ge = _pointwise.ne, _pointwise.lt, _pointwise.le, _pointwise.gt, _pointwise.ge
    isfinite, isnan, isinf, isclose = _pointwise.isfinite, _pointwise.isnan, _pointwise.isinf, _pointwise.isclose
    maximum, minimum, clamp, clip = _pointwise.maximum, _pointwise.minimum, _pointwise.clamp, _pointwise.clip
    clamp_min, clamp_max, masked_fill = _pointwise.clamp_min, _pointwise.clamp_max, _pointwise.masked_fill
    nan_to_num, logical_not, logical_and = _pointwise.nan_to_num, _pointwise.logical_not, _pointwise.logical_and
    logical_or, logical_xor, bitwise_not = _pointwise.logical_or, _pointwise.logical_xor, _pointwise.bitwise_not
    bitwise_and, bitwise_or, bitwise_xor = _pointwise.bitwise_and, _pointwise.bitwise_or, _pointwise.bitwise_xor
    arccos, arcsin, arctan, arctan2 = _pointwise.arccos, _pointwise.arcsin, _pointwise.arctan, _pointwise.arctan2

    sum, mean, prod, amax = _reductions.sum, _reductions.mean, _reductions.prod, _reductions.amax
    amin, max, min, argmax = _reductions.amin, _reductions.max, _reductions.min, _reductions.argmax
    argmin, any, all, count_nonzero = _reductions.argmin, _reductions.any, _reductions.all, _reductions.count_nonzero
    var, std, norm, median = _reductions.var, _reductions.std, _reductions.norm, _reductions.median
    logsumexp, softmax, log_softmax = _reductions.logsumexp, _reductions.softmax, _reductions.log_softmax
    cumsum, cumprod, diff, sort = _reductions.cumsum, _reductions.cumprod, _reductions.diff, _reductions.sort
    argsort, topk, equal, allclose = _reductions.argsort, _reductions.topk, _reductions.equal, _reductions.allclose

    reshape, flatten, ravel, unflatten = _shapes.reshape, _shapes.flatten, _shapes.ravel, _shapes.unflatten
    squeeze, unsqueeze, permute, transpose = _shapes.squeeze, _shapes.unsqueeze, _shapes.permute, _shapes.transpose
    swapaxes, t, movedim, moveaxis = _shapes.swapaxes, _shapes.t, _shapes.movedim, _shapes.moveaxis
    broadcast_to, narrow, select, split = _shapes.broadcast_to, _shapes.narrow, _shapes.select, _shapes.split
    chunk, unbind, diagonal, clone, flip = _shapes.chunk, _shapes.unbind, _shapes.diagonal, _shapes.clone, _shapes.flip
    roll, rot90, tile, repeat_interleave = _shapes.roll, _shapes.rot90, _shapes.tile, _shapes.repeat_interleave
    tril, triu, diag, diag_embed = _shapes.tril, _shapes.triu, _shapes.diag, _shapes.diag_embed

    index_select, index_add, index_copy = _indexing.index_select, _indexing.index_add, _indexing.index_copy
    index_fill, gather, take_along_dim = _indexing.index_fill, _indexing.gather, _indexing.take_along_dim
    scatter, scatter_add, masked_select = _indexing.scatter, _indexing.scatter_add, _indexing.masked_select
    nonzero, unique = _indexing.nonzero, _indexing.unique

    matmul, mm, bmm, mv, dot = _products.matmul, _products.mm, _products.bmm, _products.mv, _products.dot
    outer, addmm, baddbmm, cross = _products.outer, _products.addmm, _products.baddbmm, _products.cross
    trace, inverse, det = _products.trace, _products.inverse, _products.det

    quantile, nansum, nanmean = _reductions.quantile, _reductions.nansum, _reductions.nanmean
    multiply, divide, subtract, tensor_split = mul, div, sub, _shapes.tensor_split
    take, index_put, masked_scatter = _indexing.take, _indexing.index_put, _indexing.masked_scatter
    argwhere, index_put_, masked_scatter_ = _indexing.argwhere, in_place(index_put), in_place(masked_scatter)
    bernoulli, multinomial, reshape_as = _random.bernoulli, _random.multinomial, view_as

    add_, sub_, mul_, div_, pow_ = (
        arithmetic(add, _engine.try_add_),
        arithmetic(sub, _engine.try_sub_),
        arithmetic(mul, _engine.try_mul_),
        arithmetic(div, _engine.try_div_),
        in_place(pow),
    )
    remainder_, neg_, abs_, sign_ = in_place(remainder), in_place(neg), in_place(abs), in_place(sign)
    square_, sqrt_, rsqrt_, reciprocal_ = in_place(square), in_place(sqrt), in_place(rsqrt), in_place(reciprocal)
    exp_, log_, sin_, cos_, tanh_ = in_place(exp), in_place(log), in_place(sin), in_place(cos), in_place(tanh)
    sigmoid_, relu_, erfinv_, floor_ = in_place(sigmoid), in_place(relu), in_place(erfinv), in_place(floor)
    ceil_, round_, lerp_, addcmul_ = in_place(ceil), in_place(round), in_place(lerp), in_place(addcmul)
    addcdiv_, clamp_, clip_, clamp_min_ = in_place(addcdiv), in_place(clamp), in_place(clip), in_place(clamp_min)
    clamp_max_, masked_fill_, nan_to_num_ = in_place(clamp_max), in_place(masked_fill), in_place(nan_to_num)
    logical_not_, logical_and_, logical_or_ = in_place(logical_not), in_place(logical_and), in_place(logical_or)
    tril_, triu_, scatter_, scatter_add_ = in_place(tril), in_place(triu), in_place(scatter), in_place(scatter_add)
    index_add_, index_fill_ = in_place(index_add), in_place(index_fill)

    __add__, __sub__, __mul__, __truediv__ = _pointwise.plus, _pointwise.minus, _pointwise.mul, _pointwise.true_divide
    __floordiv__, __mod__, __pow__ = _pointwise.floor_divide, _pointwise.remainder, _pointwise.pow
    __and__, __or__, __xor__, __lt__ = _pointwise.bitwise_and, _pointwise.bitwise_or, _pointwise.bitwise_xor, lt
    __le__, __gt__, __ge__, __neg__, __abs__, __matmul__, __invert__ = le, gt, ge, neg, abs, matmul, bitwise_not
    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __rtruediv__, __rfloordiv__, __rmod__ = _reflected(__truediv__), _reflected(__floordiv__), _reflected(__mod__)
    __rpow__, __rand__, __ror__ = _reflected(__pow__), _reflected(__and__), _reflected(__or__)
    __rxor__ = _reflected(__xor__)
    __iadd__, __isub__, __imul__ = add_, sub_, mul_
    __itruediv__, __ifloordiv__, __imod__ = div_, in_place(__floordiv__), in_place(__mod__)
    __ipow__, __iand__, __ior__, __ixor__ = in_place(__pow__), in_place(__and__), in_place(__or__), in_place(__xor__)

    float, double, half = _converting(DType.float32), _converting(DType.float64), _converting(DType.float16)
    bfloat16, long, int = _converting(DType.bfloat16), _converting(DType.int64), _converting(DType.int32)
    byte, bool = _converting(DType.uint8), _converting(DType.bool)


class Size(tuple[int, ...]):
    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)


def _typed(name: str, dtype: DType) -> Any:
    """One of PyTorch's older constructors, which annotations name too."""

    def make(cls: type, *data: Any) -> Tensor:
        is_sizes = all(isinstance(size, int) for size in data)
        return _creation.empty(*data or (0,), dtype=dtype) if is_sizes else _exchange.tensor(data[0], dtype)

    return type(name, (), {"dtype": dtype, "__new__": make})


FloatTensor, LongTensor = _typed("FloatTensor", DType.float32), _typed("LongTensor", DType.int64)
IntTensor, BoolTensor = _typed("IntTensor", DType.int32), _typed("BoolTensor", DType.bool)

_engine.set_classes(Tensor, Size)

_OPERANDS: tuple[type[Any], ...] = (Tensor, int, float, numbers.Real, np.bool_)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def clear_gradients(parameters: list[Tensor], set_to_none: bool) -> None:
    zeroed = [] if set_to_none else [parameter for parameter in parameters if parameter.grad is not None]
    _engine.clear_gradients(parameters)
    for parameter in zeroed:
        if parameter.requires_grad:
            parameter.grad = _creation.zeros_like(parameter)


def refuse_second_order(create_graph: bool) -> None:
    require(not create_graph, "create_graph: there are no gradients of gradients. A finite difference can stand in")


def _readable(x: Tensor) -> npt.NDArray[Any]:
    return x.detach().to("cpu", DType.float32 if x.dtype == DType.bfloat16 else None).numpy()


def _unpickle(kind: type[Tensor], values: npt.NDArray[Any], dtype: str, device: str, requires_grad: bool) -> Tensor:
    return kind(_exchange.tensor(values, dtype=DType[dtype], device=device)).requires_grad_(requires_grad)
