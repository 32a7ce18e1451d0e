"""Transfer learning across simulated sites: a federated head on a frozen public encoder, on SST-2 at ε = 3.

    python examples/federated_transfer.py sst2_train.tsv.gz sst2_dev.tsv --out runs/transfer

The files have the columns `sentence` and `label` (Socher et al.; GLUE). The unit is one phrase. The encoder never
changes and reads each phrase by itself, so a site encodes its phrases once, and only the head travels.
"""

import argparse
import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import polars as pl
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset
from transformers import AutoModel, AutoTokenizer

import hushfit

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("train")
arguments.add_argument("dev")
arguments.add_argument("--out", default="runs/transfer")
arguments.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
arguments.add_argument("--sites", type=int, default=5)
arguments.add_argument("--phrases", type=int, default=1000, help="At each site.")
options = arguments.parse_args()

tokenizer, encoder = AutoTokenizer.from_pretrained(options.encoder), AutoModel.from_pretrained(options.encoder)


@torch.no_grad()
def encoded(table):
    table, features = table.sort(pl.col("sentence").str.len_chars()), []
    for part in table.iter_slices(64):
        batch = tokenizer(part["sentence"].to_list(), padding=True, truncation=True, max_length=64, return_tensors="pt")
        features.append(F.normalize((encoder(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)))
    return TensorDataset(torch.cat(features), torch.tensor(table["label"].to_list()))


def loss(model, batch):
    features, labels = batch
    return F.cross_entropy(model(features), labels, reduction="none")


train, dev = (pl.read_csv(path, separator="\t", quote_char=None) for path in (options.train, options.dev))
sites = [encoded(part) for part in train.head(options.sites * options.phrases).iter_slices(options.phrases)]

head = nn.Linear(encoder.config.hidden_size, 2, bias=False)
nn.init.zeros_(head.weight)
optimizer = torch.optim.SGD(head.parameters(), lr=8, momentum=0.8)
run = hushfit.federate.simulate_model(
    head, optimizer, loss, sites, epsilon=3, steps=40, batch_size=1000, clip=0.5, budget="sst2-sites", out=options.out
)

features, labels = encoded(dev).tensors
print(f"Accuracy on the development set: {(head(features).argmax(1) == labels).float().mean():.2%}")
print(f"The run is in {run.path}, with ε = {run.epsilon:g}.")
