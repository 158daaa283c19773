"""Writes pickles of protocols 0 and 1, laid out as an SMPL model is. Run it under Python 2 and 3, with NumPy."""

import os
import pickle
import sys

import numpy as np

os.chdir(os.path.dirname(os.path.abspath(__file__)))


class Old:
    """In Python 2, a class of the older kind."""


def instance(kind, **state):
    made = kind()
    vars(made).update(state)
    return made


Ch, csc_matrix = type("Ch", (object,), {}), type("csc_matrix", (object,), {})
plain = [True, False, -7, 2**40, 0.1, -np.inf, b"\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\\u\n".decode("utf8"), "'\""]
sparse = {"indptr": np.int32([0, 1, 2]), "indices": np.int32([1, 0]), "data": np.float64([3, 2]), "_shape": (2, 2)}
model = {
    "shapedirs": instance(Ch, x=np.arange(6.0).reshape(2, 3), _dirty_vars=set(), _itr=None),
    "regressor": instance(csc_matrix, **sparse),
    "plain": plain,
    "huge": 2**70,
    "old": instance(Old, again=plain),
    "bytes": bytes(bytearray(range(256))),
}
for protocol in (0, 1) if sys.version_info[0] == 2 else (0,):
    with open("python" + str(sys.version_info[0]) + "-" + str(protocol) + ".pkl", "wb") as file:
        pickle.dump(model, file, protocol)
