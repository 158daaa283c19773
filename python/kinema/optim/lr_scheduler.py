"""Learning rates as functions of the step.

As in PyTorch, most change a group's present rate, so they chain and follow a rate that was set by hand. That rate is
in the optimiser's state. LambdaLR and CosineAnnealingWarmRestarts set it from the first rate alone.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

from .._absent import explaining
from .._arguments import require
from ._optimizer import Optimizer

__all__ = [
    "LRScheduler", "LambdaLR", "StepLR", "MultiStepLR", "ExponentialLR", "ConstantLR", "LinearLR", "PolynomialLR",
    "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "SequentialLR", "ReduceLROnPlateau",
]  # fmt: skip
__getattr__ = explaining(__name__, __all__)


class LRScheduler:
    """A subclass writes `get_lr`, from `last_epoch` and `base_lrs`."""

    get_lr: Callable[[], list[float]]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[float] = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self.step()

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._apply(self.get_lr())

    def _apply(self, rates: list[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = lr

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer" and name[0] != "_"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


_LRScheduler = LRScheduler


class LambdaLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self._factors = lr_lambda if isinstance(lr_lambda, Sequence) else [lr_lambda] * len(optimizer.param_groups)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [lr * factor(self.last_epoch) for lr, factor in zip(self.base_lrs, self._factors, strict=True)]


class _Chained(LRScheduler):
    """Alone, it keeps the share `factor(step)` of the first rate's distance from `floor`."""

    def __init__(self, optimizer: Optimizer, factor: Callable[[int], float], last_epoch: int, floor: float = 0) -> None:
        self._factor, self._floor = factor, floor
        rates = [group["lr"] for group in optimizer.param_groups]
        was_scheduled = all("initial_lr" in group for group in optimizer.param_groups)
        super().__init__(optimizer, last_epoch)
        if last_epoch >= 0:
            self._apply(rates if was_scheduled else self._alone())

    def _alone(self) -> list[float]:
        return [self._floor + (lr - self._floor) * self._factor(self.last_epoch) for lr in self.base_lrs]

    def get_lr(self) -> list[float]:
        now, before = self._factor(self.last_epoch), self._factor(self.last_epoch - 1) if self.last_epoch else 1
        rates, floor = self.get_last_lr(), self._floor
        if before == 0:
            return [lr + (first - floor) * now for lr, first in zip(rates, self.base_lrs, strict=True)]
        return rates if now == before else [floor + (lr - floor) * (now / before) for lr in rates]

    def step(self, epoch: int | None = None) -> None:
        super().step(epoch)
        if epoch is not None:
            self._apply(self._alone())


class StepLR(_Chained):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        super().__init__(optimizer, lambda t: gamma ** (t // step_size), last_epoch)


class MultiStepLR(_Chained):
    def __init__(
        self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, lambda t: gamma ** sum(t >= milestone for milestone in milestones), last_epoch)


class ExponentialLR(_Chained):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, lambda t: gamma**t, last_epoch)


class ConstantLR(_Chained):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        super().__init__(optimizer, lambda t: factor if t < total_iters else 1, last_epoch)


class LinearLR(_Chained):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        rise = end_factor - start_factor
        super().__init__(optimizer, lambda t: start_factor + rise * min(t / total_iters, 1), last_epoch)


class PolynomialLR(_Chained):
    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        super().__init__(optimizer, lambda t: max(1 - t / total_iters, 0) ** power, last_epoch)


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(_Chained):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, lambda t: _cosine(t / self.T_max), last_epoch, eta_min)


class CosineAnnealingWarmRestarts(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        require(T_0 > 0 and T_mult >= 1, f"T_0 must be positive and T_mult at least 1, got {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        t, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and t >= period:
            t, period = t - period, period * self.T_mult
        return [self.eta_min + (lr - self.eta_min) * _cosine(t % period / period) for lr in self.base_lrs]


class SequentialLR(LRScheduler):
    """Each scheduler starts from the first rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        require(len(milestones) == len(schedulers) - 1, "SequentialLR needs a milestone between each two schedulers")
        self._schedulers, self._starts = schedulers, [0, *milestones]
        super().__init__(optimizer, last_epoch)
        self.step(self.last_epoch)

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        stage = bisect.bisect_right(self._starts, self.last_epoch) - 1
        scheduler, t = self._schedulers[stage], self.last_epoch - self._starts[stage]
        scheduler.last_epoch = t - 1
        if t == 0:
            self._apply(self.base_lrs)
        if epoch is None or t == 0:
            scheduler.step()
        else:
            scheduler.step(t)


class ReduceLROnPlateau(LRScheduler):
    """`threshold` is relative."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        min_lr: float = 0.0,
    ) -> None:
        require(mode in ("min", "max"), f"mode is 'min' or 'max', got {mode!r}")
        self.optimizer, self.sign = optimizer, 1 if mode == "min" else -1
        self.factor, self.patience, self.threshold, self.min_lr = factor, patience, threshold, min_lr
        self.best, self.num_bad_epochs = math.inf, 0

    def step(self, metrics: Any = None) -> None:
        figure = self.sign * float(metrics)
        is_better = figure < self.best * (1 - self.sign * self.threshold)
        self.best, self.num_bad_epochs = (figure, 0) if is_better else (self.best, self.num_bad_epochs + 1)
        if self.num_bad_epochs > self.patience:
            self.num_bad_epochs = 0
            self._apply([max(lr * self.factor, self.min_lr) for lr in self.get_last_lr()])
