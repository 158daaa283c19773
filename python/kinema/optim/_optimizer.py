import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _engine
from .._arguments import require
from .._engine import DType
from .._exchange import tensor
from .._scopes import enable_grad
from .._shapes import stack
from .._tensor import Tensor, clear_gradients

_Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]

_RATES = ("lr", "initial_lr")  # what changes in a group, and so is saved
_ABSENT_OPTIONS = ("maximize", "amsgrad", "dampening", "decoupled_weight_decay")


class Optimizer:
    """Parameter groups. A subclass of one's own keeps what it likes in `state`, and writes `step`."""

    def __init__(self, params: _Parameters, defaults: dict[str, Any]) -> None:
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        given: list[Any] = list(params)
        require(len(given) > 0, f"{type(self).__name__}: there are no parameters to train")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        parameters = list({id(p): p for p in ([given] if isinstance(given, Tensor) else given)}.values())
        taken = {id(p) for p in self._parameters()}
        require(not any(id(p) in taken for p in parameters), "a parameter is in two of the optimiser's groups")
        self.param_groups.append(self.defaults | param_group | {"params": parameters})

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    @property
    def lr(self) -> float:
        """The first group's. Setting it sets every group's."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, value: float) -> None:
        for group in self.param_groups:
            group["lr"] = value

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """As in PyTorch: "state" and "param_groups", with each parameter's position in its place."""
        positions = {parameter: i for i, parameter in enumerate(self._parameters())}
        return {
            "state": {positions[parameter]: dict(state) for parameter, state in self.state.items()},
            "param_groups": [
                group | {"params": [positions[p] for p in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        groups, parameters = state_dict["param_groups"], self._parameters()
        saved, own = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        require(saved == own, f"load_state_dict: the state is for groups of {saved} parameters, and these have {own}")
        state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        for i, values in state_dict["state"].items():
            parameter = parameters[int(i)]
            for key, value in values.items():
                is_tensor = isinstance(value, Tensor)
                state[parameter][key] = (
                    value.detach().to(parameter.device, copy=True) if is_tensor else copy.deepcopy(value)
                )
        self.state = state
        for group, options in zip(self.param_groups, groups, strict=True):
            group.update(options, params=group["params"])


class _Fused(Optimizer):
    """Each group is one of the engine's optimisers, which moves its parameters into one flat buffer.

    Views of them that were taken earlier no longer follow. `max_norm` clips the norm of all gradients together. A
    group's `lr` may be changed between steps.
    """

    _method = _engine.Method.adamw
    _decay_is_in_gradient = False

    def __init__(self, params: _Parameters, defaults: dict[str, Any], max_norm: float | None) -> None:
        require(max_norm is None or max_norm > 0, f"max_norm must be positive, got {max_norm}")
        self._max_norm = max_norm or 0
        self._engines: list[tuple[dict[str, Any], dict[str, Any], _engine.Optimizer]] = []  # and the group, as it was
        self._storages: list[list[int]] = []  # of each group's parameters
        super().__init__(params, defaults)

    def _make(self, named: list[tuple[str, Tensor]], group: dict[str, Any], weight_decay: float) -> _engine.Optimizer:
        first, second = group.get("betas", (0.9, 0.999))
        adam, momentum = (
            (first, second, group.get("eps", 1e-8)),
            (group.get("momentum", 0), group.get("nesterov", False)),
        )
        return _engine.Optimizer(named, self._method, *adam, *momentum, weight_decay, self._max_norm)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        first, name = len(self._parameters()), type(self).__name__
        self._refuse_absent_options(param_group)
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        for key in self.defaults.keys() & {"lr", "eps", "weight_decay", "momentum"}:
            require(group[key] >= 0, f"{name}: {key} must not be negative, got {group[key]}")
        named = [(str(i), parameter) for i, parameter in enumerate(group["params"], first)]
        for i, parameter in named:
            is_leaf = isinstance(parameter, Tensor) and parameter.is_leaf and parameter.dtype == DType.float32
            require(is_leaf, f"{name}: parameter {i} is not a leaf of float32. `precision` computes in 16 bits")
        if not named:
            self._storages.append([])
            return

        # A frozen parameter gets its place too, since it may be trained later.
        frozen = [parameter.requires_grad_() for _, parameter in named if not parameter.requires_grad]
        try:
            for _, parameter in named:
                if not getattr(parameter, "_is_shared", False):
                    _engine.move_to_own_memory(parameter)  # the engine frees it, and another library may hold the old
            engine = self._make(named, group, 0 if self._decay_is_in_gradient else group["weight_decay"])
        finally:
            for parameter in frozen:
                parameter.requires_grad = False
        self._engines.append((group, {key: group[key] for key in self.defaults if key != "lr"}, engine))
        self._storages.append([parameter._storage for _, parameter in named])

    def _refuse_absent_options(self, group: dict[str, Any]) -> None:
        for key in _ABSENT_OPTIONS:
            if group.get(key):
                require(False, f"{type(self).__name__} has no option {key}")

    def _check_groups(self) -> None:
        storages = [[parameter._storage for parameter in group["params"]] for group in self.param_groups]
        if storages != self._storages:
            is_as_long = list(map(len, storages)) == list(map(len, self._storages))
            require(is_as_long, "the parameters of an optimiser's groups cannot change. Use add_param_group")
            require(False, "a parameter has since been moved to another device or given to another optimiser")
        for group, fixed, _ in self._engines:
            self._refuse_absent_options(group)
            for key, value in fixed.items():
                require(group[key] == value, f"of a group's options only lr can change, but {key} has")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient, clears the gradients, and returns their norm before clipping.

        If that norm is not finite, nothing is updated. With a closure, it calls that first and returns its result.
        """
        with enable_grad():
            result = None if closure is None else closure()
        self._check_groups()
        _engine.release_gradients(self._parameters())
        for group, _, engine in self._engines:
            engine.set_lr(float(group["lr"]))
            for parameter in group["params"] if self._decay_is_in_gradient and group["weight_decay"] else ():
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach(), alpha=group["weight_decay"])
        norms = [engine.gradient_norm() for _, _, engine in self._engines]
        norm = norms[0] if len(norms) == 1 else stack(norms).norm()
        is_finite = norm.isfinite()
        for _, _, engine in self._engines:
            engine.update(norm, is_finite)
        return norm if closure is None else result

    def _moments(self) -> dict[str, Tensor]:
        return {name: value for _, _, engine in self._engines for name, value in engine.state_dict()}

    def _rates(self) -> dict[str, tuple[dict[str, Any], str]]:
        return {f"param_groups.{i}.{key}": (group, key) for i, group in enumerate(self.param_groups) for key in _RATES}

    def state_dict(self) -> dict[str, Tensor]:
        """Views of `I.step`, `I.exp_avg` and the like for the parameter at position I, and `param_groups.G.lr`."""
        rates = {name: float(group[key]) for name, (group, key) in self._rates().items() if key in group}
        return self._moments() | {name: tensor(rate, DType.float64) for name, rate in rates.items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Changes nothing unless all fits. A group keeps its rate if the state has none."""
        rates = {name: place for name, place in self._rates().items() if name in state_dict}
        shapes = {name: value.shape for name, value in self._moments().items()} | dict.fromkeys(rates, ())
        given = {name: getattr(value, "shape", None) for name, value in state_dict.items()}
        odd = [name for name in shapes | given if name not in shapes or shapes[name] != given.get(name)]
        require(not odd, f"load_state_dict: the optimiser's state does not fit in {', '.join(odd[:3])}")
        for _, _, engine in self._engines:
            engine.load([(name, state_dict[name]) for name, _ in engine.state_dict()])
        for name, (group, key) in rates.items():
            group[key] = float(state_dict[name])


class AdamW(_Fused):
    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_norm: float | None = None,
        fused: bool | None = None,
        foreach: bool | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}, max_norm)


class Adam(AdamW):
    """Its weight decay is added to the gradient."""

    _decay_is_in_gradient = True

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, **options)


class SGD(_Fused):
    _method = _engine.Method.sgd
    _decay_is_in_gradient = True

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
        max_norm: float | None = None,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}, max_norm
        )


class Muon(_Fused):
    """Its steps are sized like AdamW's, which takes the parameters that are not matrices or filters."""

    _method = _engine.Method.muon

    def __init__(
        self,
        params: _Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        *,
        max_norm: float | None = None,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "nesterov": nesterov}, max_norm
        )
