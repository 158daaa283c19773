"""Recurrent layers. The inputs' products are made for all steps at once, and the rest a step at a time."""

from typing import Any

from .. import _engine
from .._creation import empty
from .._shapes import cat, stack
from .._tensor import Tensor
from . import functional as F
from . import init
from ._module import Module, Parameter

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell"]

_State = tuple[Tensor, ...]  # the hidden state comes first


class _Recurrent(Module):
    _gates: int  # a GRU has 3, and an LSTM 4 and a second state
    hidden_size: int

    def _make(self, suffix: str, inputs: int, bias: bool, factory: dict[str, Any]) -> None:
        rows, bound = self._gates * self.hidden_size, self.hidden_size**-0.5
        shapes = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.hidden_size),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        for name, shape in shapes.items():
            is_wanted = bias or name.startswith("weight")
            setattr(
                self,
                name + suffix,
                Parameter(init.uniform_(empty(shape, **factory), -bound, bound)) if is_wanted else None,
            )

    def _product(self, x: Tensor, which: str) -> Tensor:
        return F.linear(x, getattr(self, f"weight_{which}"), getattr(self, f"bias_{which}"))

    def _step(self, driven: Tensor, state: _State, suffix: str) -> _State:
        recalled = self._product(state[0], f"hh{suffix}")
        if self._gates == 4:
            return _engine.lstm_cell(driven, recalled, state[1])
        return (_engine.gru_cell(driven, recalled, state[0]),)

    def _first_state(self, given: Any, x: Tensor, *shape: int) -> _State:
        if given is None:
            return (x.new_zeros(*shape, self.hidden_size),) * (self._gates - 2)
        return (given,) if isinstance(given, Tensor) else tuple(given)


class _Cell(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, **factory: Any) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._make("", input_size, bias, factory)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        state = self._step(self._product(input, "ih"), self._first_state(hx, input, *input.shape[:-1]), "")
        return state if len(state) > 1 else state[0]


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        **factory: Any,
    ) -> None:
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        self._ways = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            for way in self._ways:
                self._make(f"_l{layer}{way}", len(self._ways) * hidden_size if layer else input_size, bias, factory)

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        time = int(self.batch_first and input.ndim == 3)
        x = input.movedim(time, 0)
        firsts = self._first_state(hx, x, self.num_layers * len(self._ways), *x.shape[1:-1])
        lasts: list[_State] = []
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training and layer > 0), []
            for way in self._ways:
                suffix, order = f"_l{layer}{way}", slice(None, None, -1 if way else 1)
                states = [tuple(first[len(lasts)] for first in firsts)]
                for driven in self._product(x, f"ih{suffix}").unbind()[order]:
                    states.append(self._step(driven, states[-1], suffix))
                outputs.append(stack([state[0] for state in states[1:]][order]))
                lasts.append(states[-1])
            x = cat(outputs, -1)
        final = tuple(stack(parts) for parts in zip(*lasts, strict=True))
        return x.movedim(0, time), final if len(final) > 1 else final[0]

    def flatten_parameters(self) -> None:
        """PyTorch's layout for cuDNN, which is not used here."""


class GRU(_Stack):
    _gates = 3


class LSTM(_Stack):
    _gates = 4


class GRUCell(_Cell):
    _gates = 3


class LSTMCell(_Cell):
    _gates = 4
