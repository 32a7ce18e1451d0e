"""The test of words that were given capitals on a guess. With capitals, almost any rare word passes for a name."""

from collections.abc import Iterator

from hushfit.redact.names.casing import Reading
from hushfit.redact.names.context import expects_person, expects_thing
from hushfit.redact.names.lexicon import PARTICLES
from hushfit.redact.names.tagger import PERSON, Answers

_SURE = 0.8
_LEAST_IN_ALL = 1.2
_LEAST_WITH_ONE_CAPITAL = 0.3


def sentences_to_read(reading: Reading) -> Iterator[list[str]]:
    """What `confirmed` will look up: the passage with the guesses made, and each guess on its own."""
    if reading.guesses:
        guessed = _with_capitals(reading)
        yield guessed
        for run in reading.guesses:
            words = guessed[run.start : run.stop]
            yield _one_capital(words) if _is_unlikely(reading, run) else words


def confirmed(reading: Reading, answers: Answers) -> Iterator[int]:
    """The indexes of the guessed words that are people. The less the sentence expects a person, the more it takes."""
    if not reading.guesses:
        return
    guessed = _with_capitals(reading)
    in_passage = answers[tuple(guessed)][:, PERSON]
    for run in reading.guesses:
        words = guessed[run.start : run.stop]
        lettered = [offset for offset, word in enumerate(words) if word[0].isalpha()]
        within = in_passage[run.start : run.stop][lettered].mean()
        if _is_unlikely(reading, run):
            alone = answers[tuple(_one_capital(words))][lettered, PERSON].mean()
            is_person = within >= _SURE and alone >= _LEAST_WITH_ONE_CAPITAL
        else:
            alone = answers[tuple(words)][lettered, PERSON].mean()
            expected = expects_person(reading.text, reading.tokens[run[0]].start(), reading.tokens[run[-1]].end())
            is_person = within + alone >= (_SURE if expected else _LEAST_IN_ALL)
        if is_person:
            yield from (run[offset] for offset in lettered)


def _with_capitals(reading: Reading) -> list[str]:
    shown = list(reading.shown)
    for run in reading.guesses:
        for index in run:
            shown[index] = shown[index].lower() if shown[index].lower() in PARTICLES else shown[index].title()
    return shown


def _one_capital(words: list[str]) -> list[str]:
    return [words[0], *(word.lower() for word in words[1:])]


def _is_unlikely(reading: Reading, run: range) -> bool:
    start, end = reading.tokens[run[0]].start(), reading.tokens[run[-1]].end()
    return expects_thing(reading.text, start) and not expects_person(reading.text, start, end)
