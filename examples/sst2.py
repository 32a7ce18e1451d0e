"""Sentiment on SST-2 at ε = 3, by fine-tuning a small pretrained encoder with LoRA.

    python examples/sst2.py sst2_train.tsv.gz sst2_dev.tsv --out runs/sst2
    python examples/sst2.py sst2_train.tsv.gz sst2_dev.tsv --no-privacy

The files have the columns `sentence` and `label` (Socher et al.; GLUE). The unit is one phrase.
"""

import argparse
import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import polars as pl
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModel, AutoTokenizer, DataCollatorWithPadding

import hushfit

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("train")
arguments.add_argument("dev")
arguments.add_argument("--out")
arguments.add_argument("--no-privacy", action="store_true", help="The same recipe with no clipping and no noise.")
arguments.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
arguments.add_argument("--steps", type=int, default=66)
arguments.add_argument("--batch-size", type=int, default=1024)
options = arguments.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.encoder)
# Records are batched with those of their own padded length, so a few lengths are quicker than many.
collate = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=4)


def phrases(path):
    table = pl.read_csv(path, separator="\t", quote_char=None)
    tokens = tokenizer(table["sentence"].to_list(), truncation=True, max_length=64)["input_ids"]
    return [{"input_ids": ids, "label": label} for ids, label in zip(tokens, table["label"], strict=True)]


class Sentiment(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(options.encoder)
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)
        nn.init.zeros_(self.head.weight)

    def forward(self, batch):
        mask = batch["attention_mask"]
        states = self.encoder(input_ids=batch["input_ids"], attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def loss(model, batch):
    return F.cross_entropy(model(batch), batch["labels"], reduction="none")


def in_chunks(records):
    records = sorted(records, key=lambda record: len(record["input_ids"]))
    return (collate(records[start : start + 64]) for start in range(0, len(records), 64))


lora = LoraConfig(r=4, lora_alpha=16, target_modules=["query", "value"], modules_to_save=["head"])
model, train = get_peft_model(Sentiment(), lora).eval(), phrases(options.train)
optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=8e-3)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, options.steps)

if options.no_privacy:
    for _ in range(options.steps):
        optimizer.zero_grad()
        for batch in in_chunks(train[index] for index in torch.randperm(len(train))[: options.batch_size]):
            (loss(model, batch).sum() / options.batch_size).backward()
        optimizer.step()
        scheduler.step()
else:
    training = hushfit.Training(
        model,
        optimizer,
        loss,
        train,
        epsilon=3,
        delta=1e-5,
        steps=options.steps,
        batch_size=options.batch_size,
        clip=0.1,
        collate_fn=collate,
        budget="sst2",
    )
    for _ in training:
        scheduler.step()

with torch.no_grad():
    right = torch.cat([model(batch).argmax(1) == batch["labels"] for batch in in_chunks(phrases(options.dev))])
print(f"Accuracy on the development set: {right.float().mean():.2%}")
if not options.no_privacy:
    training.save(options.out or "runs/sst2")
