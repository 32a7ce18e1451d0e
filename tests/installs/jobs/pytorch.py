"""Trains a network privately, audits it, and loads it again."""

import torch

import hushfit

inputs = torch.randn(2000, 4)
records = torch.utils.data.TensorDataset(inputs, (inputs[:, 0] > 0).long())
model = torch.nn.Linear(4, 2)


def loss(model, batch):
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


optimizer = torch.optim.SGD(model.parameters(), lr=1)
training = hushfit.Training(model, optimizer, loss, records, epsilon=3, steps=20, batch_size=200, budget="points")
for _ in training:
    pass
training.save("network")
hushfit.load("network").load_into(loaded := torch.nn.Linear(4, 2))
assert (loaded(inputs).argmax(1) == records.tensors[1]).float().mean() > 0.8
