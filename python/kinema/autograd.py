"""Gradients on demand, and ops whose gradient is written by hand."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _engine
from ._absent import explaining
from ._arguments import require
from ._creation import zeros
from ._scopes import no_grad
from ._tensor import Tensor, refuse_second_order

__all__ = ["grad", "backward", "Function"]
__getattr__ = explaining(__name__, __all__)

_Tensors = Tensor | Sequence[Tensor]


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if tensors is None or isinstance(tensors, Tensor) else list(tensors)


def _as_one(outputs: _Tensors, upstreams: Any) -> tuple[Tensor, Tensor | None]:
    """An output and its upstream gradient that stand for several."""
    outputs = _listed(outputs)
    pairs = list(zip(outputs, [None] * len(outputs) if upstreams is None else _listed(upstreams), strict=True))
    if len(pairs) == 1:
        return pairs[0]
    terms = [y.reshape(()) if upstream is None else (y * upstream.detach()).sum() for y, upstream in pairs]
    return _engine.stack(terms, 0).sum(), None


def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Tensors | None = None,
    retain_graph: bool | None = False,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = True,
) -> tuple[Tensor | None, ...]:
    """With None for an input that the outputs do not depend on. No `grad` is changed."""
    refuse_second_order(create_graph)
    output, upstream = _as_one(outputs, grad_outputs)
    return tuple(_engine.grad(output, _listed(inputs), upstream, bool(retain_graph)))


def backward(tensors: _Tensors, grad_tensors: _Tensors | None = None, retain_graph: bool = False) -> None:
    _engine.backward(*_as_one(tensors, grad_tensors), retain_graph)


class _Context:
    """What a Function's forward leaves for its backward. It takes any attribute."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(isinstance(x, Tensor) and x.requires_grad for x in arguments)
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._constants: tuple[Tensor, ...] = ()
        self._fills_gaps = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constants = outputs

    def set_materialize_grads(self, value: bool) -> None:
        self._fills_gaps = value


class Function:
    """Subclasses have the static methods `forward(ctx, ...)` and `backward(ctx, ...)`, and are called by `apply`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        ctx = _Context(arguments)
        with no_grad():
            result = cls.forward(ctx, *arguments) if cls.setup_context is None else cls.forward(*arguments)
            if cls.setup_context is not None:
                cls.setup_context(ctx, arguments, result)
        outputs = list(result) if isinstance(result, tuple) else [result]
        constants = set(map(id, ctx._constants))
        layouts = {
            i: (y.shape, y.dtype, y.device)
            for i, y in enumerate(outputs)
            if isinstance(y, Tensor) and y.is_floating_point() and id(y) not in constants
        }
        if not layouts:
            return result

        # The tape keeps the saved tensors, so that it notices a change, and frees them.
        saved, is_saved = [x for x in ctx.saved_tensors if x is not None], [x is not None for x in ctx.saved_tensors]
        ctx.saved_tensors, ctx._constants = (), ()
        count, needs = len(outputs), ctx.needs_input_grad

        def run_backward(given: list[Tensor | None], kept: list[Tensor]) -> list[Tensor | None]:
            upstreams: list[Tensor | None] = [None] * count
            for (i, (shape, dtype, device)), upstream in zip(layouts.items(), given, strict=True):
                upstreams[i] = (
                    zeros(shape, dtype=dtype, device=device) if upstream is None and ctx._fills_gaps else upstream
                )
            ctx.saved_tensors = tuple(kept.pop(0) if present else None for present in is_saved)
            gradients = _listed(cls.backward(ctx, *upstreams))
            ctx.saved_tensors = ()
            require(len(gradients) >= len(needs), f"{cls.__name__}.backward must return {len(needs)} gradients")
            return [gradient for gradient, needed in zip(gradients, needs, strict=False) if needed]

        inputs = [x for x, needed in zip(arguments, needs, strict=True) if needed]
        recorded = _engine.record_function([outputs[i] for i in layouts], inputs, saved, run_backward)
        for i, output in zip(layouts, recorded, strict=True):
            outputs[i] = output
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]
