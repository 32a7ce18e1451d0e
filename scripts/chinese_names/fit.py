"""Fits the weights of the Chinese character tagger, in a few minutes on one core.

The folder `--data` holds these files, whose sources are in src/hushfit/redact/names/characters.NOTICE:
zh_gsdsimp-ud-*.iob2, zh_pud-ud-test.iob2, weiboNER_2nd_conll.*, Ancient_Names_Corpus*.txt, Japanese_Names_Corpus*.txt,
ChengYu_Corpus*.txt, jieba's dict.txt and OpenCC's TSCharacters.txt. bert-base-chinese is downloaded from Hugging Face.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from corpus import HAN, Corpus, letters
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import nn
from torch.nn import functional

from hushfit.redact.names.characters import CLASSES, DILATIONS, Alphabet
from hushfit.redact.names.segments import CODES, word_codes

BERT = "google-bert/bert-base-chinese"
WIDTH = 48
COMPONENTS = 160
BATCH = 2048
GAP = max(DILATIONS)
IGNORED = -100


def describe_characters(corpus):
    """The known characters, and for each BERT's embedding and how often it stands where in each sort of name."""
    vocabulary = Path(hf_hub_download(BERT, "vocab.txt")).read_text(encoding="utf-8").split("\n")
    with safe_open(hf_hub_download(BERT, "model.safetensors"), "pt") as file:
        embeddings = file.get_tensor("bert.embeddings.word_embeddings.weight")
    rows = {token: row for row, token in enumerate(vocabulary)}
    in_names = Counter("".join(corpus.chinese + corpus.ancient + corpus.foreign) + letters("rare_surnames") * 5)
    known = {c for c in rows if len(c) == 1 and (HAN.match(c) or c in "·、。“”《》「」『』【】…")}
    known |= {c for c, count in in_names.items() if count >= 5} | set(map(chr, range(32, 127)))
    known = sorted(c for c in known if ord(c) not in corpus.forms)
    vectors = functional.normalize(embeddings[[rows.get(c.lower(), rows["[UNK]"]) for c in ["[UNK]", *known]]])
    vectors = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False).U[:, :COMPONENTS]
    columns = []
    for names in (corpus.chinese, corpus.ancient, corpus.japanese, corpus.foreign, corpus.places, corpus.words):
        for part in (slice(1), slice(1, -1), slice(-1, None)):
            columns.append(Counter("".join(name[part] for name in names)))
    columns += [Counter(corpus.surnames), Counter(letters("given")), Counter(letters("phonetic"))]
    counts = torch.tensor([[column[c] for column in columns] for c in ["", *known]]).log1p()
    return known, torch.cat([vectors / vectors.std(0) * 0.6, (counts - counts.mean(0)) / counts.std(0) * 0.6], 1)


class Network(nn.Module):
    """`CharacterTagger` in PyTorch. Characters share one map from their descriptions, so rare ones are learnt too."""

    def __init__(self, descriptions):
        super().__init__()
        self.descriptions = descriptions
        self.describe = nn.Sequential(nn.Linear(descriptions.shape[1], 192), nn.GELU(), nn.Linear(192, WIDTH))
        self.words = nn.Parameter(torch.randn(2, CODES, WIDTH) * 0.05)
        self.layers = nn.ModuleList(nn.Linear(3 * WIDTH, WIDTH) for _ in DILATIONS[:-1])
        self.layers.append(nn.Linear(3 * WIDTH, len(CLASSES)))

    def forward(self, rows, listed, guessed, classes):
        """Scores for sentences laid end to end. The gaps between them are kept at zero, as past a text's ends."""
        inside = (classes != IGNORED)[:, None].float()
        used, places = rows.unique(return_inverse=True)
        state = functional.embedding(places, self.describe(self.descriptions[used]))
        # The dictionary's tags are often wrong, so the network mustn't lean on them alone.
        for table, codes in zip(self.words, (listed, guessed), strict=True):
            state = state + functional.embedding(codes, table) * (torch.rand(len(rows), 1) > 0.1)
        for layer, step in zip(self.layers, DILATIONS, strict=True):
            read = state * inside * ((torch.rand_like(state) > 0.1) / 0.9)
            change = layer(torch.cat([read.roll(step, 0), read, read.roll(-step, 0)], 1))
            if layer is self.layers[-1]:
                return change
            state = state + change.relu()
        raise AssertionError

    @torch.no_grad()
    def weights(self):
        characters = self.describe(self.descriptions)
        scales = characters.abs().amax(1, keepdim=True) / 127
        arrays = {"characters": (characters / scales).round().char(), "scales": scales, "words": self.words.half()}
        for index, layer in enumerate(self.layers):
            arrays[f"kernel{index}"] = layer.weight.T.reshape(3, WIDTH, -1).contiguous().half()
            arrays[f"bias{index}"] = layer.bias.half()
        return {name: array.numpy() for name, array in arrays.items()}


def batches(sentences, alphabet):
    batch, size = [], 0
    for sentence in sentences:
        simplified, rows = alphabet.read("".join(text for text, _ in sentence))
        classes = [kind for text, kind in sentence for _ in text]
        batch += [np.vstack([rows, word_codes(simplified), classes]), np.tile([[0], [0], [0], [IGNORED]], GAP)]
        size += len(rows) + GAP
        if size >= BATCH:
            yield torch.from_numpy(np.hstack(batch))
            batch, size = [], 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--held-out", type=Path, required=True, help="uner_zh.jsonl, whose odd lines aren't fitted on")
    parser.add_argument("--out", type=Path, default=Path("src/hushfit/redact/names/characters.npz"))
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    torch.manual_seed(0)
    corpus = Corpus(options.data, options.held_out, random.Random(0))
    known, descriptions = describe_characters(corpus)
    tables = {"known": list(map(ord, known)), "traditional": list(corpus.forms), "simplified": [*corpus.forms.values()]}
    tables = {name: np.array(codes, np.uint16) for name, codes in tables.items()}
    alphabet = Alphabet(**tables)
    network = Network(descriptions)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    for epoch in range(options.epochs):
        sentences = corpus.epoch()
        corpus.random.shuffle(sentences)
        steps = list(batches(sentences, alphabet))
        total = 0.0
        for step, batch in enumerate(steps):
            optimiser.param_groups[0]["lr"] = 4e-3 * (1 - (epoch + step / len(steps)) / options.epochs)
            loss = functional.cross_entropy(network(*batch), batch[-1], ignore_index=IGNORED)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"Epoch {epoch + 1}: loss {total / len(steps):.4f}", flush=True)
    np.savez_compressed(options.out, **tables, **network.weights())


if __name__ == "__main__":
    main()
