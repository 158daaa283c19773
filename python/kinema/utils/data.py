"""PyTorch's names for kinema.data, with items that are tuples or single arrays too."""

from collections.abc import Iterator, Mapping, Sized
from typing import Any

from .._absent import explaining
from .._random import randint
from ..data import Loader

__all__ = ["Dataset", "TensorDataset", "DataLoader"]
__getattr__ = explaining(__name__, __all__)


class Dataset:
    """A subclass has a length and numbered items."""

    def __class_getitem__(cls, item: Any) -> type:
        return cls


class TensorDataset(Dataset):
    def __init__(self, *tensors: Any) -> None:
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)


class _Named:
    """Parts of a tuple are named "#0" and so on, and a lone array "#"."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        item = self._items[index]
        if isinstance(item, tuple | list):
            return {f"#{i}": part for i, part in enumerate(item)}
        return item if isinstance(item, Mapping) else {"#": item}


class DataLoader:
    """Its workers are threads, and its order follows `kinema.manual_seed`."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        num_workers: int = 0,
        pin_memory: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.dataset, self.batch_size, seed = dataset, batch_size, int(randint(2**48, ()))
        self._loader = Loader(
            _Named(dataset), batch_size, shuffle, num_workers=num_workers, drop_last=drop_last, seed=seed
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            yield batch["#"] if "#" in batch else list(batch.values()) if "#0" in batch else batch
