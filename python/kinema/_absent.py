"""Errors for the names of PyTorch's that Kinema lacks, each with the nearest thing that it has."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any

_ADVICE = {
    "complex complex64 complex128 cfloat polar view_as_complex view_as_real": (
        "There are no complex numbers: keep the two parts in a last axis, and turn them with cos and sin"
    ),
    "fft stft": "Multiply by the transform's cosines and sines, or use NumPy's outside the graph",
    "int8 int16 short char": "The integers are uint8, int32 and int64",
    "svd eig eigh qr cholesky lstsq pinv": "linalg has inv, solve and det. Use NumPy's outside the graph",
    "distributed DataParallel parallel multiprocessing": "A kinema.Recipe trains on several devices with --devices",
    "GradScaler": 'A kinema.Recipe scales the loss for fp16. "bf16" needs no scaling',
    "OneCycleLR CyclicLR": "SequentialLR joins LinearLR and CosineAnnealingLR. Momentum cannot change",
    "backends set_float32_matmul_precision": "kinema.precision chooses TF32, and kernels are tuned without asking",
    "special": "erf, erfinv, expm1, log1p, logit, sinc and xlogy are in kinema itself",
    "testing": "kinema.allclose compares two tensors",
    "kron inner block_diag cov": "einsum makes any sum of products",
    "distributions": "Draw with randn, rand, bernoulli and multinomial",
    "vmap func": "Add a batch axis: ops broadcast",
    "sparse sparse_coo_tensor to_sparse": "Tensors are dense. index_add and index_select multiply by a sparse matrix",
    "hub": "kinema.load_weights reads a file that has been downloaded",
    "onnx": "kinema.save writes weights that PyTorch reads",
    "as_strided": "unfold, diagonal, expand and slices make views",
    "scatter_reduce scatter_reduce_ bincount": "scatter_add adds by index",
    "Transformer": "Compose TransformerEncoder and TransformerDecoder",
    "register_full_backward_hook register_backward_hook retain_grad": "Tensor.register_hook sees a gradient",
    "RMSprop Adagrad Adadelta Adamax NAdam RAdam LBFGS": "The optimisers are AdamW, Adam, SGD and Muon",
}
_ADVICE_BY_NAME = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def absent(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    if name.startswith("_"):
        return AttributeError(f"{owner} has no {name}")
    public = {other.lower(): other for other in known if not other.startswith("_")}
    nearest = [public[other] for other in difflib.get_close_matches(name.lower(), public, cutoff=0.5)]
    advice = _ADVICE_BY_NAME.get(name) or (f"The nearest: {', '.join(nearest)}" if nearest else "See docs/python.md")
    return AttributeError(f"{owner} has no {name}. {advice}")


def explaining(module: str, known: Iterable[str]) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def refuse(name: str) -> Any:
        raise absent(module, name, known)

    return refuse
