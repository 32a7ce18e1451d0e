"""A small CNN on MNIST at ε = 3, δ = 1e-5.

    python examples/mnist.py mnist.npz --out runs/mnist

The file holds the arrays x_train, y_train, x_test and y_test (LeCun, Cortes and Burges).
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import TensorDataset

import hushfit

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("data")
arguments.add_argument("--out", required=True)
arguments.add_argument("--budget", default="mnist")
arguments.add_argument("--steps", type=int, default=1200)
options = arguments.parse_args()


def digits(part):
    arrays = np.load(options.data)
    # Round constants, since the data's own mean and deviation would be learned from it for free.
    images = (torch.from_numpy(arrays[f"x_{part}"]).float()[:, None] / 255 - 0.1) / 0.3
    return images, torch.from_numpy(arrays[f"y_{part}"]).long()


def loss(model, batch):
    images, labels = batch
    return F.cross_entropy(model(images), labels, reduction="none")


model = nn.Sequential(
    nn.Conv2d(1, 16, 8, stride=2, padding=2),
    nn.Tanh(),
    nn.MaxPool2d(2, 1),
    nn.Conv2d(16, 32, 4, stride=2),
    nn.Tanh(),
    nn.MaxPool2d(2, 1),
    nn.Flatten(),
    nn.Linear(512, 32),
    nn.Tanh(),
    nn.Linear(32, 10),
)
optimizer = torch.optim.SGD(model.parameters(), lr=3.5, momentum=0.9)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.2, options.steps)
# An average of noisy weights is post-processing, so it's free.
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99))
training = hushfit.Training(
    model,
    optimizer,
    loss,
    TensorDataset(*digits("train")),
    epsilon=3,
    delta=1e-5,
    steps=options.steps,
    batch_size=2048,
    clip=0.1,
    budget=options.budget,
)
for _ in training:
    scheduler.step()
    average.update_parameters(model)
model.load_state_dict(average.module.state_dict())
training.save(options.out)

images, labels = digits("test")
with torch.no_grad():
    print(f"Test accuracy: {(model(images).argmax(1) == labels).float().mean():.2%}")
