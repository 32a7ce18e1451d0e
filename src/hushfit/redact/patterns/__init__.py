"""Details that have a recognisable form, or that a cue announces. Each kind reads one passage of normalised text."""

from collections.abc import Callable, Iterable, Sequence

from hushfit.redact.cues import prose
from hushfit.redact.cues.table import fold
from hushfit.redact.patterns import codes, credentials, emails, ibans, ip_addresses, numbers, profiles
from hushfit.redact.patterns.cards import find_cards
from hushfit.redact.patterns.phones import find_phones
from hushfit.redact.patterns.resident_ids import find_resident_ids
from hushfit.redact.patterns.ssns import find_ssns
from hushfit.redact.sieve import Needs, Sieve
from hushfit.redact.spans import Span

PATTERN_LABELS = (
    *("PHONE", "EMAIL", "RESIDENT_ID", "CARD", "IBAN", "SSN", "IP_ADDRESS", "BIRTH_DATE", "PROFILE"),
    *("PASSPORT", "DRIVING_LICENCE", "MEDICAL_RECORD", "ACCOUNT", "ID_NUMBER", "PLATE", "SECRET"),
)


def _find_numeric(text: str, folded: str) -> list[Span]:
    spans: list[Span] = []
    for number in numbers.find_numbers(folded):
        size = len(number.digits)
        for fewest, find in _NUMERIC:
            if size >= fewest and (found := list(find(number))):
                spans += found
                if found[0].start <= number.start and found[0].end >= number.end:
                    break
    return spans


_NUMERIC = ((15, find_resident_ids), (9, find_ssns), (12, find_cards), (7, find_phones))
# Each takes a passage and its folded form. Where two claim the same characters, the earlier wins.
_KINDS: Sequence[tuple[Callable[[str, str], Iterable[Span]], Needs]] = (
    (credentials.find_in_urls, credentials.URL_NEEDS),
    (credentials.find_keys, credentials.KEY_NEEDS),
    (credentials.find_private_keys, credentials.PRIVATE_KEY_NEEDS),
    (credentials.find_in_commands, credentials.COMMAND_NEEDS),
    (emails.find_emails, emails.NEEDS),
    (ip_addresses.find_ipv6, ip_addresses.V6_NEEDS),
    (ip_addresses.find_ipv4, ip_addresses.V4_NEEDS),
    (ibans.find_ibans, ibans.NEEDS),
    (_find_numeric, numbers.NEEDS),
    (profiles.find_profiles, profiles.NEEDS),
    (codes.find_codes, codes.NEEDS),
    (prose.find_cued, prose.NEEDS),
)
_SIEVE = Sieve([needs for _, needs in _KINDS])


class _Patterns:
    """The detector of every built-in kind but addresses."""

    def __call__(self, passage: str) -> list[Span]:
        return self.many([passage])[0]

    def many(self, passages: Sequence[str]) -> list[list[Span]]:
        found: list[list[Span]] = [[] for _ in passages]
        folded = [""] * len(passages)
        for (find, _), indices in zip(_KINDS, _SIEVE(passages), strict=True):
            for index in indices:
                lower = folded[index] = folded[index] or fold(passages[index])
                if spans := find(passages[index], lower):
                    found[index] = _added(found[index], spans) if found[index] else list(spans)
        return found


def _added(earlier: list[Span], later: Iterable[Span]) -> list[Span]:
    """Both lists in order of precedence, without the later spans that misread an earlier one."""
    spans = earlier.copy()
    for span in later:
        rivals = [other for other in earlier if other.start < span.end and span.start < other.end]
        # The password and the host of a URL look like an email address.
        is_host = span.label == "EMAIL" and any(other.label == "SECRET" and other.end < span.end for other in rivals)
        if not is_host and not (span.label == "PHONE" and any(other.label == "PHONE" for other in rivals)):
            spans.append(span)
    # A document's number may have the form of either by chance.
    return sorted(spans, key=lambda span: span.label in ("PHONE", "CARD"))


find_patterns = _Patterns()
