"""The opponent in `./run bench`: each model's training step in PyTorch, written from its specification.

Modules carry the authors' state-dict names, so that the reference cases load into them.

They use autocast, fused AdamW, channels-last convolutions, scaled_dot_product_attention and tcmalloc. On a CPU,
torch.compile takes each repeated block. On a GPU it takes the whole forward pass, with TF32 convolutions and CUDA
graphs; the prior has FlexAttention and no graphs. FAR has FlexAttention on a GPU. On a CPU that has no backward, so
each two frames attend to just the keys that they may see.

The samplers compute once what does not depend on the noise level, and run both halves of guidance as one batch. On a
GPU, one CUDA graph holds an autoencoder's whole call, VPP's whole plan, a step of EgoAllo or GENMO, or a token. On a
CPU, Inductor also folds and packs the autoencoders' weights. GENMO's full batch is the loop of its `sample` on many
sequences at once, as genmo::predict runs it.
"""
