"""Fits src/hushfit/redact/names/vocabulary.npz, with which a phone tells English names from ordinary words.

The words are those of three cased models' vocabularies. A ridge regression on the first's embeddings, taught by
Hushfit's own lists of names and the list below, picks the people among those with a capital. It reads no corpus.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from hushfit.redact.names.cued import COMMON_GIVEN_NAMES
from hushfit.redact.names.lexicon import WORDS_AND_NAMES
from hushfit.redact.names.vocabulary import digest

MODEL = "dslim/distilbert-NER"
MORE_WORDS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
# A model wrote this list of capitalised words that are no people.
OTHERS = """
Africa Amazon America American Arabic Asia Atlantic Australia Bible Berlin Boston Brazil Britain British Buddhist
California Canada Canadian Catholic Chicago China Chinese Christmas Congress Disney Dutch Easter Egypt England English
Europe European Facebook Florida France French Friday German Germany Google Greek Halloween Harvard Hindu India
Indian Internet Iran Ireland Irish Islam Italian Italy January Japan Japanese Jewish Korea Latin Liverpool London
Manchester Mexican Mexico Microsoft Monday Moscow Muslim Netflix Nintendo October Ohio Olympics Oxford Pacific Pakistan
Republican Rome Russia Russian Saturday Scotland Scottish Seattle September Sony Spain Spanish Sunday Texas Thai
Thanksgiving Tokyo Toronto Toyota Tuesday Twitter Vietnam Wales Wednesday Xbox Yorkshire
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("src/hushfit/redact/names/vocabulary.npz"))
    out = parser.parse_args().out
    pieces = Path(hf_hub_download(MODEL, "vocab.txt")).read_text(encoding="utf-8").split("\n")
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "np") as weights:
        embeddings = weights.get_tensor("distilbert.embeddings.word_embeddings.weight")
    ordinary = {piece for piece in pieces if piece.isalpha() and piece.islower()}
    rows = {piece.lower(): row for row, piece in enumerate(pieces) if piece.isalpha() and piece.istitle()}
    people = (COMMON_GIVEN_NAMES | WORDS_AND_NAMES) & rows.keys()
    others = ({*OTHERS.lower().split()} | ordinary - people) & rows.keys()
    taught = sorted(people | others)
    features = np.column_stack([embeddings, np.full(len(embeddings), 0.1)]).astype(np.float64)
    known, targets = features[[rows[word] for word in taught]], np.array([word in people for word in taught])
    weight = np.array([1 if word in ordinary else 5 for word in taught])
    fit = np.linalg.solve(known.T * weight @ known + np.eye(known.shape[1]), known.T * weight @ targets)
    people |= {word for word, row in rows.items() if len(word) > 2 and features[row] @ fit > 0.45}
    for model in MORE_WORDS:
        tokenizer = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())
        ordinary |= {piece[1:] for piece in tokenizer["model"]["vocab"] if re.fullmatch("Ġ[a-z]{4,}", piece)}
    sets = {"ordinary": ordinary, "people": people, "things": rows.keys() - people}
    np.savez(out, **{name: np.array(sorted(map(digest, words)), np.uint32) for name, words in sets.items()})
    print({name: len(words) for name, words in sets.items()})


if __name__ == "__main__":
    main()
