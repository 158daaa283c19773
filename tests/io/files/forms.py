"""Writes the same few values in each form that NumPy, PyTorch and safetensors give them."""

import json
import os
import zipfile

import numpy as np
import torch
from safetensors.torch import save_file

os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.makedirs("weights/sharded", exist_ok=True)

grid = np.arange(6).reshape(2, 3)
for version in (2, 3):
    with open(f"version{version}.npy", "wb") as file:
        np.lib.format.write_array(file, grid.astype("<f4"), version=(version, 0))
kinds = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
arrays = {order + kind: (grid - (kind[0] != "u")).astype(order + kind) for order in "<>" for kind in kinds}
np.savez_compressed(
    "orders.npz",
    **arrays,
    fortran=np.asfortranarray(grid.astype(">f8")),
    text=np.array("féminin", ">U9"),
    huge=np.uint64([2**63]),
    complex=np.complex64([1]),
)
usual, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0  # as if it were over 4 GiB
np.savez("zip64.npz", ramp=grid, short=grid)
zipfile.ZIP64_LIMIT = usual

pickled = {
    "plain": grid.astype("<f4"),
    "fortran": np.asfortranarray(grid.astype(">i2")),
    "words": np.array(["é", "bc"]),
    "scalar": np.float64(0.5),
}
for protocol in range(2, 6):
    torch.save(pickled, f"arrays{protocol}.pt", pickle_protocol=protocol)
np.save("object.npy", pickled)


def network() -> torch.nn.Sequential:
    made = torch.nn.Sequential(torch.nn.Linear(2, 1))
    made[0].weight.data, made[0].bias.data = torch.tensor([[1.5, -2]]), torch.tensor([0.25])
    return made


plain = network().state_dict()
partly = network()
partly[0] = torch.compile(partly[0])
for name, content in {
    "parallel.pt": torch.nn.DataParallel(network()).state_dict(),
    "compiled.pt": torch.compile(torch.nn.DataParallel(network())).state_dict(),
    "partly_compiled.pt": partly.state_dict(),
    "lightning.ckpt": {"epoch": 3, "state_dict": network().half().state_dict()},
    "tutorial.tar": {"model_state_dict": network().bfloat16().state_dict(), "loss": 0.1},
    "double.PTH": {"model": network().double().state_dict()},
    "../ambiguous.pt": {"model": plain, "state_dict": plain},
}.items():
    torch.save(content, f"weights/{name}")
save_file(torch.nn.DataParallel(network()).state_dict(), "weights/safetensors.bin", {"format": "pt"})
shards = {key: f"model-0000{i + 1}-of-00002.safetensors" for i, key in enumerate(plain)}
for key, shard in shards.items():
    save_file({key: plain[key]}, f"weights/sharded/{shard}")
with open("weights/sharded/model.safetensors.index.json", "w") as index:
    json.dump({"metadata": {"total_size": 12}, "weight_map": shards}, index)

kinds = ["float8_e4m3fn", "float8_e5m2", "int8", "int16", "uint16", "complex64", "complex128"]
others = {"bias": torch.tensor([0.25]), **{kind: torch.ones(2, 3).to(getattr(torch, kind)) for kind in kinds}}
torch.save(others, "other_types.pt")
save_file({key: others[key] for key in ("bias", "float8_e4m3fn", "int8")}, "other_types.safetensors")
pair = torch.tensor([1 + 2j, 3 + 4j])
views = {"negated": pair.conj().imag, "plain": pair.imag}
torch.save(views, "negated.pt")
torch.save(views, "negated_legacy.pt", _use_new_zipfile_serialization=False)
