"""How many people's names a phone's redactor masks, and how much ordinary text it masks with them.

A name counts as masked if all of its letters are. Ordinary text is the letters outside every labelled span.
Only the odd lines are scored, since the Chinese tagger was fitted on the even ones.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from hushfit.redact.portable import portable_redactor

CORPORA = ("presidio_synth", "wnut17", "uner_zh")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds pii/")
    folder = parser.parse_args().data / "pii"
    redactor = portable_redactor()
    print("| Corpus | Names | Masked | Ordinary text masked |\n|---|---|---|---|")
    for corpus in CORPORA:
        with (folder / f"{corpus}.jsonl").open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines][1::2]
        names, ordinary = [], []
        for row, found in zip(rows, redactor.find_many(row["text"] for row in rows), strict=True):
            is_letter = np.array([character.isalpha() for character in row["text"]], dtype=bool)
            is_masked, is_ordinary = np.zeros_like(is_letter), is_letter.copy()
            for start, end, _ in found:
                is_masked[start:end] = True
            for span in row["spans"]:
                within = slice(span["start"], span["end"])
                is_ordinary[within] = False
                if span["label"].upper().startswith("PER"):
                    names.append(is_masked[within][is_letter[within]].all())
            ordinary.extend(is_masked[is_ordinary])
        print(f"| {corpus} | {len(names):,} | {np.mean(names):.0%} | {np.mean(ordinary):.1%} |")


if __name__ == "__main__":
    main()
