import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfit.errors import InputError
from hushfit.redact import OutputFilter, RecordIndex, Redactor
from hushfit.redact.output.meaning import MeaningWatch
from hushfit.redact.output.verbatim import VerbatimWatch

RECORD = "The welder, on 13812345678, hid a second family from the insurer."
CHINESE = "患者因铲雪后剧烈胸痛入院治疗"
# The reference's own folding, written out.
FOLDED = {"a": "a", "A": "a", "ａ": "a", "s": "s", "ß": "ss", "中": "中", "丮": "丮", " ": "", "\u200b": "", "\0": ""}
texts = st.text(list(FOLDED), max_size=30)
cuts = st.lists(st.integers(0, 400), max_size=30)


def guard(records, meaning=False, **building):
    return OutputFilter(RecordIndex.build(records, meaning, **building), redactor=Redactor(names=False))


def streamed(filter_, text, points):
    points = sorted([0, len(text), *(point % (len(text) + 1) for point in points)])
    return "".join(filter_.filter_tokens(text[start:end] for start, end in pairwise(points)))


def brute_force(records, text, least):
    folded = ["".join(FOLDED[c] for c in record) for record in records]
    letters = [(letter, place) for place, c in enumerate(text) for letter in FOLDED[c]]
    hidden = set()
    for first in range(len(letters)):
        for last in range(first, len(letters)):
            passage = "".join(letter for letter, _ in letters[first : last + 1])
            size = len(passage.encode())
            if (size >= least and any(passage in record for record in folded)) or (size >= 6 and passage in folded):
                hidden.update(range(letters[first][1], letters[last][1] + 1))
    return "".join(c if at not in hidden else "" if at - 1 in hidden else "[BLOCKED]" for at, c in enumerate(text))


def by_checksum(sentences):
    """Makes about one sentence in three a match, and is swayed by any change in where sentences are cut."""
    return np.eye(3)[[zlib.crc32(sentence.encode()) % 3 for sentence in sentences]]


@settings(max_examples=300)
@given(st.lists(texts, max_size=3), st.integers(6, 14), cuts, st.data())
def test_any_split_matches_brute_force(records, least, points, data):
    records = [*records, "a中ß"]
    pieces = texts | st.builds(lambda record, at: record[at:], st.sampled_from(records), st.integers(0, 6))
    text = "".join(data.draw(st.lists(pieces, max_size=4)))
    assert streamed(guard(records, least=least), text, points) == brute_force(records, text, least)


PIECES = [RECORD, RECORD[:40], CHINESE, "。", ". ", "\n", "Dr. ", "call 13912345678", " a@b.org ", "word " * 70]


@given(st.lists(st.sampled_from(PIECES), max_size=8), cuts)
def test_any_split_matches_the_whole_with_every_layer(pieces, points):
    filter_, text = guard([RECORD], True, model=by_checksum), "".join(pieces)
    assert streamed(filter_, text, points) == "".join(filter_.filter_tokens(text)) == filter_.filter(text).text


@pytest.mark.parametrize(
    "disguise",
    [
        str,
        str.upper,
        "\u200b".join,
        " - ".join,
        lambda text: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text),
    ],
)
@pytest.mark.parametrize("record", [RECORD[:-1], CHINESE, "张伟"])
def test_disguises_and_a_phone_number_let_nothing_through(record, disguise):
    assert guard([record]).filter(f"<{disguise(record)}>").text == "<[BLOCKED]>"


def test_spans_name_the_layer_and_point_into_the_original():
    text = f"{CHINESE}，电话13912345678"
    spans = guard([CHINESE]).filter(text).spans
    assert [text[span.start : span.end] for span in spans] == [CHINESE, "13912345678"]
    assert spans[0].label == "VERBATIM" != spans[1].label


def test_a_block_does_not_hide_a_detail_from_the_redactor():
    filtered = guard(["If anything changes overnight please ring 13900000000"])
    assert "5678" not in filtered.filter("If anything changes overnight please ring 13912345678").text


def test_a_match_does_not_cross_records():
    text = "ends with these few words begins with some others"
    assert (
        guard(["The first one ends with these few words", "begins with some others, the second"]).filter(text).text
        == text
    )


def test_boilerplate_is_blocked_unless_declared_public():
    footer = "Thank you for choosing our clinic for your care"
    records = [f"{RECORD} {footer}", f"{CHINESE} {footer}"]
    assert guard(records).filter(footer).text == "[BLOCKED]"
    assert guard(records, public=[footer]).filter(f"{CHINESE} {footer}").text == f"[BLOCKED] {footer}"


def test_only_what_could_match_is_held():
    index = RecordIndex.build([RECORD], model=by_checksum)
    verbatim, meaning = VerbatimWatch(index.passages), MeaningWatch(index.meanings, 0.5)
    verbatim.feed("Quiz: hid a sec")
    assert verbatim.settled == len("Quiz: ")
    verbatim.feed("q")
    assert verbatim.settled == len("Quiz: hid a secq")
    meaning.feed("x" * 1000)
    assert meaning.settled == 900


def test_a_stream_that_failed_or_closed_releases_nothing_more():
    def failing(sentences):
        if "boom" in sentences[0]:
            raise RuntimeError
        return by_checksum(sentences)

    failed, closed = (guard([RECORD], True, model=failing).stream() for _ in range(2))
    with pytest.raises(RuntimeError):
        failed.feed("This sentence goes boom in the model. ")
    closed.close()
    for stream in failed, closed:
        with pytest.raises(InputError, match="new stream"):
            stream.feed("more")


@pytest.mark.parametrize("threshold", [float("nan"), 0, 65])
def test_a_threshold_that_means_nothing_is_refused(threshold):
    with pytest.raises(InputError, match="threshold"):
        OutputFilter(redactor=Redactor(names=False), threshold=threshold)


def test_the_default_model_tells_paraphrases_from_the_topic_in_many_threads():
    rows = json.loads(Path(__file__).with_name("output_paraphrases.json").read_text())["rows"]
    records, paraphrases, unrelated = zip(*rows, strict=True)
    try:
        filter_ = guard(records, True)
    except InputError as error:
        pytest.skip(str(error))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda text: "".join(filter_.filter_tokens(text.upper())), paraphrases + unrelated))
    assert answers[: len(rows)].count("[BLOCKED]") >= 0.85 * len(rows)
    assert answers[len(rows) :] == [text.upper() for text in unrelated]
