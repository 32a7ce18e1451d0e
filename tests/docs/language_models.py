"""Tiny untrained models, in place of those that would be downloaded."""

import re
import string
from pathlib import Path

import torch
from torch import nn

SENTENCES = [f"Patient {number} slept well and walked to the garden." for number in range(300)]
_WORDS = 20


def tokenizer(text):
    """A token for each digit, and one for each word."""
    return [int(part) if part.isdigit() else 10 + len(part) % 10 for part in re.findall(r"\d|[^\d\s]+", text)]


def causal_model():
    model = nn.Sequential(nn.Embedding(_WORDS, 4), nn.Linear(4, _WORDS))
    return model, torch.optim.Adam(model.parameters(), 0.02)


def save_bert(folder, tagger):
    """A folder of that name is loaded in place of the hub's model."""
    import transformers

    pieces = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), id2label={0: "O", 1: "B-PER"}, **sizes)
    model = transformers.BertForTokenClassification(config) if tagger else transformers.BertModel(config)
    if tagger:
        model.classifier.bias.data[0] = 10  # It finds no names.
    model.save_pretrained(folder)
    Path(folder, "vocab.txt").write_text("\n".join(words))


def stand_in_for_downloads():
    save_bert("dslim/bert-base-NER", tagger=True)
    save_bert("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", tagger=False)
