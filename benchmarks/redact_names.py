"""Speed of redaction with names on, on one core, beside Presidio with spaCy and an older checkout if they are given.

Each system runs in a process of its own. Speeds are kB of UTF-8 a second of processor time, after the model has
loaded. The start is the whole `hushfit redact` command on one sentence, in seconds on the clock.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

CORPORA = ("presidio_synth", "wnut17", "uner_zh")
# The older checkout spent its time on English. Chinese has no target.
ENGLISH = CORPORA[:2]
TARGET = 6
SENTENCE = "Please call Laura Whitcombe about the lease."
WAYS = {"document": "As one document", "batch": "As a batch", "calls": "With a call for each text"}


def hushfit_ways():
    from hushfit.redact import Redactor

    redactor = Redactor()
    ways = {
        "document": lambda texts: redactor.find("\n".join(texts)),
        "calls": lambda texts: [redactor.find(text) for text in texts],
    }
    return ways | ({"batch": redactor.find_many} if hasattr(redactor, "find_many") else {})


def presidio_ways():
    import tldextract

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=())  # its bundled list, so that nothing is fetched
    from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine

    engine = AnalyzerEngine()
    return {
        "document": lambda texts: engine.analyze("\n".join(texts), language="en"),
        "batch": lambda texts: BatchAnalyzerEngine(engine).analyze_iterator(texts, language="en", batch_size=64),
        "calls": lambda texts: [engine.analyze(text, language="en") for text in texts],
    }


def measure(system):
    """Prints the speeds of one system on the corpora that standard input holds."""
    ways = {"hushfit": hushfit_ways, "presidio": presidio_ways}[system]()
    ways["calls"]([SENTENCE, "请联系陈思远。"])
    speeds = {}
    for corpus, texts in json.load(sys.stdin).items():
        speeds[corpus] = {}
        for name, find in ways.items():
            start = time.process_time()
            find(texts)
            speeds[corpus][name] = sum(len(text.encode()) for text in texts) / 1e3 / (time.process_time() - start)
    json.dump(speeds, sys.stdout)


def run(command, typed, source):
    one_core = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
    env = os.environ | one_core | {"PYTHONPATH": str(source or "")}
    return subprocess.run(command, input=typed.encode(), stdout=subprocess.PIPE, env=env, check=True).stdout


def start_seconds(source):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run([sys.executable, "-m", "hushfit", "redact"], SENTENCE, source)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds pii/")
    parser.add_argument("--corpus", choices=CORPORA, action="append", help="default: all")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth text")
    parser.add_argument("--presidio-python", help="an interpreter with presidio-analyzer and en_core_web_lg")
    parser.add_argument("--older", type=Path, help=f"a checkout to beat {TARGET} times over on English")
    options = parser.parse_args()

    corpora = {}
    for corpus in options.corpus or CORPORA:
        with (options.data / "pii" / f"{corpus}.jsonl").open(encoding="utf-8") as lines:
            corpora[corpus] = [json.loads(line)["text"] for line in lines][:: options.every]
    systems = {"Hushfit": (sys.executable, "hushfit", Path(__file__).resolve().parents[1] / "src")}
    if options.older:
        systems["Older checkout"] = (sys.executable, "hushfit", options.older / "src")
    if options.presidio_python:
        systems["Presidio, English model"] = (options.presidio_python, "presidio", None)

    print("| Corpus | System | " + " | ".join(WAYS.values()) + " |\n" + "|---" * 5 + "|")
    speeds = {}
    for name, (python, system, source) in systems.items():
        speeds[name] = json.loads(run([python, __file__, "--measure", system], json.dumps(corpora), source))
        for corpus, own in speeds[name].items():
            cells = [f"{own[way]:.1f}" if way in own else "" for way in WAYS]
            print("| " + " | ".join([corpus, name, *cells]) + " |", flush=True)
    print()
    for name, (_, _, source) in systems.items():
        if source:
            print(f"{name}: the whole command takes {start_seconds(source):.1f} s on one sentence")

    missed = []
    for corpus, older in speeds.get("Older checkout", {}).items():
        for way in ("document", "batch"):
            ratio = speeds["Hushfit"][corpus][way] / older.get(way, older["calls"])
            print(f"{corpus}, {WAYS[way].lower()}: {ratio:.1f} times the older checkout")
            if corpus in ENGLISH and ratio < TARGET:
                missed.append(f"{corpus} {way} < {TARGET} times")
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        main()
