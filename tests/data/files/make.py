"""Writes the HDF5 files in this folder with h5py."""

import os

import h5py
import numpy as np

os.chdir(os.path.dirname(os.path.abspath(__file__)))
ramp = (np.arange(240) // 8).reshape(20, 12)
with h5py.File("forms.hdf5", "w") as file:
    for name, (kind, options) in {
        "plain": ("<f4", {}),
        "double": ("<f8", {}),
        "half": ("<f2", {}),
        "big_endian": (">f8", {}),
        "integers": (">i2", {}),
        "gzip": ("<f4", {"compression": "gzip", "chunks": (8, 12)}),
        "shuffle": ("<f4", {"compression": "gzip", "shuffle": True, "fletcher32": True}),
        "lzf": ("<f4", {"compression": "lzf", "chunks": (8, 12)}),
        "shuffled_lzf": (">f8", {"compression": "lzf", "shuffle": True}),
    }.items():
        file.create_dataset(name, data=ramp.astype(kind), **options)
    file["fortran"] = np.asfortranarray(ramp)
    file["bools"] = np.array([True, False])
    file["scalar"] = 2.5
    file["words"] = "text"
    file.create_dataset("hollow", (2**20, 2**9), "f4", chunks=(32, 32))
    blosc = file.create_dataset("blosc", (4,), "f4", chunks=(4,), compression=32001, allow_unknown_filter=True)
    blosc.id.write_direct_chunk((0,), bytes(16))

    # Two videos, in which frame N is grey of level N.
    frames = np.arange(8, dtype="u1").reshape(8, 1, 1, 1) * np.ones((4, 6, 3), "u1")
    file.create_dataset("train_data", data=frames, compression="lzf", chunks=(2, 4, 6, 3))
    file["train_idx"] = np.array([0, 3], ">u2")

# Arrays that are said to lie in another file, so that nothing bounds their size.
with h5py.File("claims.hdf5", "w") as file:
    file.create_dataset("frames", (10_000_001, 3, 1, 1, 1), "u1", external="absent")
    file.create_dataset("floats", (2**30 + 1,), "f4", external="absent")
