"""Fits a small network to a surface: python examples/fit.py [DEVICE]"""

import sys

import kinema
import numpy as np
from kinema import nn

device = sys.argv[1] if len(sys.argv) > 1 else "auto"
points = np.random.default_rng(0).uniform(-2, 2, (512, 2)).astype(np.float32)
x = kinema.from_dlpack(points).to(device)
y = x[:, :1].sin() * x[:, 1:]

model = nn.Sequential(nn.Linear(2, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 1)).to(device)
optimizer = kinema.optim.AdamW(model.parameters(), lr=1e-2)
losses = []
for step in range(201):
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        losses.append(loss.item())
        print(f"step {step:3}  loss {loss:.5f}")

if not losses[-1] < losses[0] / 20:
    sys.exit("the loss did not fall")
