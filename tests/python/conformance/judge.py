"""Runs one sample in both libraries, and says whether they agree.

The inputs are OpInfo's samples, non-contiguous copies of them, and its edge cases. Integers must be equal. A
floating-point value must be within the default tolerance of torch.testing.assert_close of PyTorch's result, or of
PyTorch's result in float64. Except for a pointwise op's own output, it may instead be as far from the float64 result as
twice PyTorch's largest error in that tensor, or as one step of the type at the tensor's largest value.

In float32, conv3d and attention take their OpInfo's tolerance. Attention is compared with PyTorch's fused kernel.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import kinema
import torch
from torch.utils._pytree import tree_leaves, tree_map

from .ops import ALL, NEVER_TAKEN, Op

# (relative, absolute): the defaults of torch.testing.assert_close.
TOLERANCES = {
    torch.float64: (1e-7, 1e-7),
    torch.float32: (1.3e-6, 1e-5),
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
}


class LeftOut(Exception):
    """With the reason."""


def name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def copied(value: Any) -> Any:
    """With the same strides and offset."""
    if not isinstance(value, torch.Tensor):
        return value
    copy = torch.empty(0, dtype=value.dtype)
    copy.set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())
    return copy.requires_grad_(value.requires_grad)


def in_float64(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return copied(value).detach().double().requires_grad_(value.requires_grad)
    return copied(value)


def in_kinema(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return kinema.DType[name_of(value)]
    if isinstance(value, torch.Tensor):
        return kinema.from_dlpack(copied(value).detach()).requires_grad_(value.requires_grad)
    return str(value) if isinstance(value, torch.device) else value


def check_is_shared(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for value in tree_leaves((args, kwargs)):
        dtype = value.dtype if isinstance(value, torch.Tensor) else value
        if isinstance(value, complex) or (isinstance(dtype, torch.dtype) and name_of(dtype) not in ALL):
            raise LeftOut("an argument is of a type that Kinema lacks")
        if isinstance(value, torch.Tensor) and (value.ndim > 8 or value.layout != torch.strided):
            raise LeftOut("a tensor is sparse, or has more than 8 axes")
    taken = inspect.signature(op.function).parameters
    for name in kwargs:
        if name in op.lacks or (name in NEVER_TAKEN and (name not in taken or name == "memory_format")):
            raise LeftOut(f"it has the argument `{name}`")


def results_in_torch(reference: Callable[..., Any], arguments: Any, upstream: list[Any]) -> list[Any]:
    """The outputs, the inputs afterwards, and the gradients. `upstream` is filled by the first call."""
    args, kwargs = arguments
    outputs = tree_leaves(reference(*args, **kwargs))
    if outputs[:1] and outputs[0] is NotImplemented:
        raise TypeError("the operands are not supported")
    inputs = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    upstream += [torch.randn_like(y) if y.requires_grad else None for y in outputs[len(upstream) :]]
    for output, gradient in zip(outputs, upstream, strict=True):
        if gradient is not None:
            output.backward(gradient.to(output.dtype), retain_graph=True)
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]
    return [x.detach() for x in (*outputs, *inputs, *gradients)]


def results_in_kinema(op: Op, arguments: Any, upstream: list[Any]) -> list[Any]:
    args, kwargs = arguments
    outputs = tree_leaves(op.function(*args, **kwargs))
    inputs = [x for x in tree_leaves(arguments) if isinstance(x, kinema.Tensor)]
    for output, gradient in zip(outputs, upstream, strict=True):
        if gradient is not None and (output.requires_grad or output.numel() > 0):
            output.backward(kinema.from_dlpack(gradient).to(output.dtype), retain_graph=True)
    gradients = [kinema.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]
    return [torch.from_dlpack(x.detach()) for x in (*outputs, *inputs, *gradients)]


def is_close(op: Op, got: Any, want: Any) -> Any:
    relative, absolute = op.tolerance if op.tolerance and got.dtype == torch.float32 else TOLERANCES[got.dtype]
    return torch.isclose(got.double(), want.double(), rtol=relative, atol=absolute, equal_nan=True)


def compare(op: Op, got: Any, want: Any, exact: Callable[[], Any], by_element: bool) -> str | None:
    """What is wrong with `got`, if anything. `exact` is PyTorch's result in float64."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"{got.dtype} {list(got.shape)}, expected {want.dtype} {list(want.shape)}"
    wrong = ~is_close(op, got, want) if got.is_floating_point() else got != want
    if wrong.any() and got.is_floating_point():
        truth = exact().double()
        wrong &= ~is_close(op, got, truth.to(got.dtype))
        finite = truth.isfinite() & want.isfinite()
        if not by_element and finite.any():
            one_rounding = torch.finfo(got.dtype).eps / 2 * truth[finite].abs().max()
            allowed = 2 * torch.maximum((want - truth)[finite].abs().max(), one_rounding)
            wrong &= ~((got - truth).abs() <= allowed)
    if not wrong.any():
        return None
    return f"{int(wrong.sum())} of {got.numel()} differ: {got[wrong][:3].tolist()}, expected {want[wrong][:3].tolist()}"


def judge_sample(op: Op, reference: Callable[..., Any], sample: Any, dtype: Any, is_pointwise: bool) -> str | None:
    if name_of(dtype) not in op.dtypes:
        raise LeftOut(f"the op does not take {'float64' if dtype == torch.float64 else 'integers or bool'}")
    arguments = (sample.input, *sample.args), sample.kwargs
    check_is_shared(op, *arguments)
    probability = sample.kwargs.get("dropout_p", sample.kwargs.get("p", 0.5) if op.name.endswith("dropout") else 0)
    if 0 < probability < 1 and sample.kwargs.get("training", True):
        raise LeftOut("its result is random")
    upstream: list[Any] = []
    try:
        wanted = results_in_torch(reference, tree_map(copied, arguments), upstream)
    except (RuntimeError, TypeError) as error:
        raise LeftOut("PyTorch refuses it") from error
    exact: list[Any] = []

    def exact_result(position: int) -> Any:
        exact[:] = exact or results_in_torch(reference, tree_map(in_float64, arguments), upstream)
        return exact[position]

    results = results_in_kinema(op, tree_map(in_kinema, arguments), upstream)
    if op.is_loss and wanted[0].element_size() == 2 and results[0].dtype == torch.float32:
        results[0] = results[0].to(wanted[0].dtype)
    for i, (got, want) in enumerate(zip(results, wanted, strict=True)):
        if fault := compare(op, got, want, partial(exact_result, i), by_element=is_pointwise and i == 0):
            return f"result {i}: {fault}"
    return None


def judge_error(op: Op, error: Any) -> str | None:
    sample = error.sample_input
    arguments = (sample.input, *sample.args), sample.kwargs
    check_is_shared(op, *arguments)
    args, kwargs = tree_map(in_kinema, arguments)
    try:
        op.function(*args, **kwargs)
    except (kinema.InputError, IndexError):
        return None
    except TypeError:
        if error.error_type in (TypeError, Exception):
            return None
        raise
    if any(isinstance(x, int) for x in args) and error.error_type is Exception:
        raise LeftOut("PyTorch refuses a number as an operand, and Kinema takes it")
    return f"no error, expected: {error.error_regex}"
