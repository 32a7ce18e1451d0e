"""Details that have a recognisable form, or that a cue announces. Each kind reads one passage of normalised text."""

from hushfit.redact.cues import prose
from hushfit.redact.cues.table import ascii_words, fold
from hushfit.redact.patterns import credentials, profiles
from hushfit.redact.patterns.cards import find_cards
from hushfit.redact.patterns.codes import find_codes
from hushfit.redact.patterns.emails import find_emails
from hushfit.redact.patterns.ibans import find_ibans
from hushfit.redact.patterns.ip_addresses import find_ipv4, find_ipv6
from hushfit.redact.patterns.numbers import find_numbers
from hushfit.redact.patterns.outline import outline_of
from hushfit.redact.patterns.phones import find_phones
from hushfit.redact.patterns.resident_ids import find_resident_ids
from hushfit.redact.patterns.ssns import find_ssns
from hushfit.redact.spans import Span

PATTERN_LABELS = (
    *("PHONE", "EMAIL", "RESIDENT_ID", "CARD", "IBAN", "SSN", "IP_ADDRESS", "BIRTH_DATE", "PROFILE"),
    *("PASSPORT", "DRIVING_LICENCE", "MEDICAL_RECORD", "ACCOUNT", "ID_NUMBER", "PLATE", "SECRET"),
)
_TRIGGERS = prose.TRIGGERS | credentials.TRIGGERS | profiles.TRIGGERS


def find_patterns(text: str) -> list[Span]:
    """The details of every built-in kind. Where two claim the same characters, the more specific comes first."""
    folded = fold(text)
    outline = outline_of(text)
    triggers = _TRIGGERS.intersection(ascii_words(folded))
    spans = list(credentials.find_by_form(text))
    if not credentials.TRIGGERS.isdisjoint(triggers):
        spans += credentials.find_by_word(text, folded)
    # In user:password@host, the password and the host look like an email address.
    spans += [
        email
        for email in find_emails(folded)
        if not any(start < email.end and email.start < end < email.end for start, end, _ in spans)
    ]
    spans += find_ipv6(folded)
    spans += find_ipv4(folded)
    spans += find_ibans(folded, outline)
    for number in find_numbers(folded, outline):
        for find in (find_resident_ids, find_ssns, find_cards, find_phones):
            if found := list(find(number)):
                spans += found
                if found[0].start <= number.start and found[0].end >= number.end:
                    break
    cued = prose.find_cued(text, folded, prose.TRIGGERS & triggers | ({"password"} if "password" in folded else set()))
    # A cue's label goes before a guess from the form.
    spans = [span for span in cued if span.label not in ("PHONE", "ID_NUMBER")] + spans
    spans += [
        span
        for span in cued
        if span.label == "ID_NUMBER"
        or (span.label == "PHONE" and not any(start < span.end and span.start < end for start, end, _ in spans))
    ]
    spans += profiles.find_profiles(folded)
    spans += find_codes(text, outline)
    return spans
