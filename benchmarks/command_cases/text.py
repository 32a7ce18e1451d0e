"""Personal details in text and tables. The models that find names and meanings have benchmarks of their own."""

from command_cases.bench import case


@case("redact, index, filter", 2000, "notes")
def text(bench):
    bench.need("notes", bench.size)
    python = "hushfit.redact.Redactor(names=False).redact(open('notes.txt').read())"
    bench.time("redact notes.txt --no-names", python)
    python = "hushfit.redact.RecordIndex.build(list(frame('notes.csv')['note']), meaning=False).save('index')"
    bench.time("index notes.csv --column note --no-meaning --out index", python)
    python = """
from hushfit.redact import OutputFilter, RecordIndex, Redactor
OutputFilter(RecordIndex.load('index'), redactor=Redactor(names=False)).filter(open('answers.txt').read())
"""
    bench.time("filter answers.txt --index index --no-names", python, note="a tenth as many")


@case("mask", 30_000)
def mask(bench):
    bench.need("households", bench.size)
    python = "hushfit.mask(frame('households.csv'), names=False, out='masked.csv')"
    bench.time("mask households.csv --no-names --out masked.csv", python)
