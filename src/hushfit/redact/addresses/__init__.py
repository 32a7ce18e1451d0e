"""Street addresses, found by rules and generalised to their city."""

import re
from collections.abc import Sequence

from hushfit.redact.addresses import chinese, english
from hushfit.redact.addresses.streets import FORMS, Streets
from hushfit.redact.sieve import Needs, Sieve
from hushfit.redact.spans import KEEP, Span

_SIEVE = Sieve([chinese.NEEDS, Needs(digits=1), *(needs for _, needs in FORMS)])
_DIGIT = re.compile("[0-9]")


class _Addresses:
    """Gives ADDRESS spans over the parts that locate a person, and a KEEP span over each address's city."""

    def __call__(self, passage: str) -> list[Span]:
        return self.many([passage])[0]

    def many(self, passages: Sequence[str]) -> list[list[Span]]:
        in_chinese, with_digits, *chosen = _SIEVE(passages)
        numbered = set(with_digits)
        streets: dict[int, Streets] = {}
        for (find, _), indices in zip(FORMS, chosen, strict=True):
            for index in indices:
                if index in numbered and (lines := find(passages[index])):
                    streets.setdefault(index, []).extend(lines)
        found: list[list[Span]] = [[] for _ in passages]
        for index, lines in streets.items():
            if _DIGIT.search(passages[index]):
                found[index] += english.find(passages[index], lines)
        for index in in_chinese:
            found[index] += chinese.find(passages[index])
        return found


find_addresses = _Addresses()


def city_of(address: str) -> str | None:
    """Finds the city in one address, in English or Chinese.

    Args:
        address: A text that holds one address.

    Returns:
        The city, or None where it can't be told from the rest.

    Example:
        >>> from hushfit.redact.addresses import city_of
        >>> city_of("12 Elm Street, Springfield, IL 62704")
        'Springfield'
    """
    for start, end, label in find_addresses(address):
        if label == KEEP:
            return address[start:end]
    return chinese.leading_city(address) or english.known_city(address)
