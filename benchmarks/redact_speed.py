"""Speed of redaction without names, beside Presidio's pattern recognisers, on one core.

    pip install --target /tmp/peer presidio-analyzer
    python benchmarks/redact_speed.py --peer-path /tmp/peer TEXTS.jsonl...

Each file holds lines of {"text"}. Hushfit is timed on one batch call for all the texts, which is what the target
is for, on the texts joined into one document, and on a call for each text.
Presidio is timed on documents of about 2,000 characters and on single texts, and is credited with the faster.
Its recognisers are called directly, so it pays for no language model.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

TARGET = 30


def read_texts(path):
    return [json.loads(line)["text"] for line in path.read_text("utf-8").split("\n") if line]


def speed(find, texts, repeats, at_once=False, forget=lambda: None):
    """Megabytes of UTF-8 for each second of processor time, at best."""
    calls = [texts] if at_once else texts
    find(calls[0])
    seconds = []
    for _ in range(repeats):
        forget()
        started = time.process_time()
        for given in calls:
            find(given)
        seconds.append(time.process_time() - started)
    return sum(len(text.encode()) for text in texts) / min(seconds) / 1e6


def presidio_speed(texts, repeats):
    import tldextract
    from presidio_analyzer import RecognizerRegistry

    # Its email check would otherwise download the list of public suffixes.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    registry = RecognizerRegistry()
    registry.load_predefined_recognizers(languages=["en"])
    recognisers = [each for each in registry.recognizers if "Spacy" not in each.name]

    def find(text):
        return [each.analyze(text, each.supported_entities, None) for each in recognisers]

    size = max(1, 2000 * len(texts) // sum(map(len, texts)))
    documents = ["\n".join(texts[start : start + size]) for start in range(0, len(texts), size)]
    return max(speed(find, texts, repeats), speed(find, documents, repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--peer-path", required=True, help="the folder in which Presidio is installed")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    corpora = [read_texts(path) for path in options.files]
    if options.as_peer:
        print(json.dumps([presidio_speed(texts, options.repeats) for texts in corpora]))
        return

    from hushfit.redact import Redactor
    from hushfit.redact.cues.fields import _label

    # The labels of fields' names are cached, and a repeat mustn't profit from the one before.
    timed = functools.partial(speed, forget=_label.cache_clear)

    environment = os.environ | {"PYTHONPATH": options.peer_path, "OMP_NUM_THREADS": "1"}
    peer = subprocess.check_output([sys.executable, *sys.argv, "--as-peer"], env=environment)
    redactor = Redactor(names=False)
    print(f"| Text | Presidio, MB/s | One batch, MB/s | Ratio (target {TARGET}) | One document | A call a text |")
    print("|---" * 6 + "|")
    missed = []
    for path, texts, theirs in zip(options.files, corpora, json.loads(peer), strict=True):
        repeats = 10 * options.repeats  # a run takes milliseconds
        batch = timed(redactor.find_many, texts, repeats, at_once=True)
        whole, each = timed(redactor.find, ["\n".join(texts)], repeats), timed(redactor.find, texts, options.repeats)
        others = " | ".join(f"{ours:.2f} ({ours / theirs:.1f} ×)" for ours in (whole, each))
        print(f"| {path.stem} | {theirs:.3f} | {batch:.2f} | {batch / theirs:.1f} | {others} |")
        if batch < TARGET * theirs:
            missed.append(path.stem)
    if missed:
        sys.exit("Missed: " + ", ".join(missed))


if __name__ == "__main__":
    main()
