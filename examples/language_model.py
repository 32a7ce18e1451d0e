"""Fine-tunes DistilGPT-2 on lines of text at ε = 3, with LoRA and a clipping norm that is found privately.

    python examples/language_model.py sst2_train.tsv.gz sst2_dev.tsv --out runs/reviews

The files are tab-separated, with a column `sentence`. The unit is one line.
"""

import argparse
import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import polars as pl
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling

import hushfit

arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("train")
arguments.add_argument("dev")
arguments.add_argument("--out", required=True)
arguments.add_argument("--model", default="distilbert/distilgpt2")
arguments.add_argument("--steps", type=int, default=30)
arguments.add_argument("--batch-size", type=int, default=96)
options = arguments.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
tokenizer.pad_token = tokenizer.eos_token
collate = DataCollatorForLanguageModeling(tokenizer, mlm=False, pad_to_multiple_of=4)


def lines(path):
    sentences = pl.read_csv(path, separator="\t", quote_char=None)["sentence"]
    texts = [tokenizer.eos_token + sentence.strip() for sentence in sentences]
    return Dataset.from_dict(dict(tokenizer(texts, truncation=True, max_length=24)))


def loss(model, batch):
    # Each record is run alone, so the mean over its tokens is its own.
    return model(**batch, use_cache=False).loss


def perplexity(model, records):
    with torch.no_grad():
        batches = [collate([records[index] for index in range(start, start + 32)]) for start in range(0, 256, 32)]
        return torch.stack([loss(model, batch) for batch in batches]).mean().exp()


lora = LoraConfig(r=4, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True)
model, dev = get_peft_model(AutoModelForCausalLM.from_pretrained(options.model), lora).eval(), lines(options.dev)
before = perplexity(model, dev)
training = hushfit.Training(
    model,
    torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=4e-3),
    loss,
    lines(options.train),
    epsilon=3,
    steps=options.steps,
    batch_size=options.batch_size,
    collate_fn=collate,
    budget="reviews",
)
for step in training:
    if step % 10 == 0:
        print(f"Step {step}: the clipping norm is {step.clip:.3g}, and clips about {step.clipped_share:.0%} of lines")
training.save(options.out)
print(f"Perplexity on 256 development lines: {before:.0f} before, {perplexity(model, dev):.0f} after")
