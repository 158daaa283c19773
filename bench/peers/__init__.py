"""The opponent in `./run bench`: each model's training step in PyTorch, written from its specification.

Modules carry the authors' state-dict names, so that the reference cases load into them.
"""
