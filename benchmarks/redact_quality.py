"""Precision and recall of the redactor on public labelled texts, beside Presidio if an interpreter has it.

Scores count characters other than white space, whatever label a system gives them. The rules were tuned on the even
lines (counting from 0), so the odd lines are the fair figure. The Chinese tagger was fitted on the even lines of
uner_zh, which are never scored.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from hushfit.redact import Redactor

PEOPLE = {"PERSON", "PER", "person"}
ADDRESSES = {"STREET_ADDRESS"}
TARGETS = {
    "presidio_synth": {"precision": 0.92, "recall": 0.80, "people": 0.90, "addresses": 0.75},
    "uner_zh": {"precision": 0.72, "people": 0.80},
    "wnut17": {},
}
NEWS_TARGETS = {"precision": 0.85, "people": 0.88}
PARTS = {"even": slice(0, None, 2), "odd": slice(1, None, 2), "all": slice(None)}
FITTED_ON = {"uner_zh"}
MEASURES = ("precision", "recall", "people", "addresses")
PRESIDIO = """
import json, sys, tldextract
tldextract.extract = tldextract.TLDExtract(suffix_list_urls=())  # its bundled list, so that nothing is fetched
from presidio_analyzer import AnalyzerEngine
engine = AnalyzerEngine()
json.dump([[(r.start, r.end) for r in engine.analyze(t, language="en")] for t in json.load(sys.stdin)], sys.stdout)
"""


def characters(text, stretches):
    return {at for start, end in stretches for at in range(start, end) if not text[at].isspace()}


def score(records, found):
    hits, totals = Counter(), Counter()
    for record, stretches in zip(records, found, strict=True):
        masked = characters(record["text"], stretches)
        for measure, labels in (("recall", None), ("people", PEOPLE), ("addresses", ADDRESSES)):
            spans = [(s["start"], s["end"]) for s in record["spans"] if labels is None or s["label"] in labels]
            gold = characters(record["text"], spans)
            hits[measure] += len(gold & masked)
            totals[measure] += len(gold)
        totals["precision"] += len(masked)
    hits["precision"] = hits["recall"]
    return {measure: hits[measure] / totals[measure] for measure in MEASURES if totals[measure]}


def presidio_spans(python, texts):
    done = subprocess.run(
        [python, "-c", PRESIDIO], input=json.dumps(texts).encode(), stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds pii/")
    parser.add_argument("--corpus", choices=TARGETS, action="append", help="default: all")
    parser.add_argument("--presidio-python", help="an interpreter with presidio-analyzer and en_core_web_lg")
    parser.add_argument("--news", type=Path, action="append", default=[], help="a further span file, of Chinese news")
    options = parser.parse_args()
    corpora = [(options.data / "pii" / f"{name}.jsonl", TARGETS[name]) for name in options.corpus or TARGETS]
    corpora += [(path, NEWS_TARGETS) for path in options.news]

    redactor = Redactor()
    missed = []
    print("| Corpus | System | Lines | " + " | ".join(MEASURES) + " |\n" + "|---" * 7 + "|")
    for path, targets in corpora:
        corpus = path.stem
        with path.open(encoding="utf-8") as lines:
            records = [json.loads(line) for line in lines]
        parts = PARTS
        if corpus in FITTED_ON:
            records, parts = records[PARTS["odd"]], {"odd": PARTS["all"]}
        texts = [record["text"] for record in records]
        systems = {"Hushfit": [[(span.start, span.end) for span in spans] for spans in redactor.find_many(texts)]}
        if options.presidio_python:
            systems["Presidio, English model"] = presidio_spans(options.presidio_python, texts)
        for system, found in systems.items():
            for name, part in parts.items():
                scores = score(records[part], found[part])
                cells = [f"{scores[measure]:.3f}" if measure in scores else "" for measure in MEASURES]
                print("| " + " | ".join([corpus, system, name, *cells]) + " |", flush=True)
        overall = score(records, systems["Hushfit"])
        missed += [f"{corpus} {name} < {least}" for name, least in targets.items() if overall.get(name, 0) < least]
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
