"""Finding the details in all the passages of one request, so that what one gives away is hidden in the others."""

import hashlib
import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from hushfit.redact import Memory, Redactor
from hushfit.redact.redactor import RedactorOptions
from hushfit.redact.spans import Span
from hushfit.redact.structure.quoting import QuotedSpan, quoting_of, value_of
from hushfit.redact.structure.source import unescaped
from hushfit.serving.chat.exact_values import ExactValues
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Passage
from hushfit.serving.refusals import Refusal

MOST_VALUES = 10_000
_MOST_CACHED_SPANS = 200_000
_SEAM = 200
_TRIMMED = re.compile(r"\w(?:.*\w)?", re.DOTALL)


class SpanCache:
    """Where the details lay in recent texts, since a client sends its whole history with every turn.

    It holds offsets and labels under a keyed hash, and no text. An API key sees only its own entries, so the time
    of an answer says nothing about other callers.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._secret = secrets.token_bytes(32)
        self._entries: OrderedDict[bytes, list[tuple[int, int, str, tuple[str, ...]]]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def digest(self, caller: str, text: str) -> bytes:
        data = f"{caller}\0{text}".encode(errors="surrogatepass")
        return hashlib.blake2b(data, key=self._secret, digest_size=16).digest()

    def find_many(self, caller: str, texts: Iterable[str]) -> dict[str, list[Span]]:
        digests = {text: self.digest(caller, text) for text in texts}
        found: dict[str, list[Span]] = {}
        with self._lock:
            for text, digest in digests.items():
                if (entry := self._entries.get(digest)) is not None:
                    self._entries.move_to_end(digest)
                    found[text] = [
                        QuotedSpan(a, b, label).holding(text[a:b], quoting) for a, b, label, quoting in entry
                    ]
        new = [text for text in digests if text not in found]
        for text, spans in zip(new, self._redactor.find_many(new), strict=True):
            found[text] = spans
            # A value written with escapes can't be told from its offsets, and mustn't be kept.
            if all(value_of(span, text) == text[span.start : span.end] for span in spans):
                self._keep(digests[text], spans)
        return found

    def note_reply(self, caller: str, text: str, values: ExactValues) -> None:
        """Notes where a reply holds restored values. A client may keep it, and drop the turn that had their cues."""
        trimmed = text.strip()
        if spans := values.find(trimmed, by_the_model=True):
            self._keep(self._reply_digest(caller, trimmed), spans)

    def restored_in(self, caller: str, text: str) -> list[Span]:
        """The values that were restored in this text, if it is a recent reply."""
        digest = self._reply_digest(caller, text)
        with self._lock:
            if entry := self._entries.get(digest, []):
                self._entries.move_to_end(digest)
        indent, spans = len(text) - len(text.lstrip()), list[Span]()
        for start, end, label, quoting in entry:
            value = text[indent + start : indent + end]
            value = unescaped(value, "json") if quoting == ("json",) else value
            spans.append(QuotedSpan(indent + start, indent + end, label).holding(value, quoting))
        return spans

    def _reply_digest(self, caller: str, text: str) -> bytes:
        return self.digest(f"{caller} reply", text.strip())  # Many clients trim a reply.

    def _keep(self, digest: bytes, spans: list[Span]) -> None:
        with self._lock:
            if digest not in self._entries:
                self._entries[digest] = [(*span, quoting_of(span)) for span in spans]
                self._size += len(spans) + 1
            while self._size > _MOST_CACHED_SPANS:
                self._size -= len(self._entries.popitem(last=False)[1]) + 1


class Finder:
    """Reads each text once with the names models, and then the conversation with the patterns and a `Memory`."""

    def __init__(self, policy: ChatPolicy, names: bool) -> None:
        options: RedactorOptions = {"patterns": policy.patterns, "allow": policy.allow, "labels": policy.labels}
        self.quick = Redactor(False, **options)
        wants_names = names and not policy.labels.isdisjoint(("PERSON", "PLACE", "ORGANISATION"))
        self.redactor = Redactor(True, **options) if wants_names else self.quick
        self.cache = SpanCache(self.redactor)

    def find(
        self, caller: str, passages: Sequence[Passage], memory: Memory
    ) -> tuple[list[list[Span]], list[list[Span]]]:
        """Each passage's spans as known when it was written, and as known at the end of the request."""
        seams = {each: each.follows.text[-_SEAM:] + each.text[:_SEAM] for each in passages if each.follows}
        alone = self.cache.find_many(caller, [*(each.text for each in passages), *seams.values()])
        first = {each: list(alone[each.text]) for each in passages}
        values: set[str] = set()
        exact = ExactValues()
        settled = 0  # The passages from here on were read with everything known.
        for at, each in enumerate(passages):
            known = len(values)
            first[each] += self.cache.restored_in(caller, each.text) if each.is_the_models else []
            found = [(value_of(span, each.text), span.label) for span in first[each]]
            if each.follows:
                found += _straddling(each.follows, each, alone[seams[each]], first)
            for value, label in found:
                memory.add(value, label)
            first[each] += self.quick.find(each.text, field=each.cue, memory=memory)
            for value, label in [*found, *((value_of(span, each.text), span.label) for span in first[each])]:
                values.add(value)
                exact.add(value, label)
            first[each] += exact.find(each.text, each.is_the_models, by_the_user=each.role == "user")
            if len(values) > MOST_VALUES:
                raise Refusal(
                    413, "too_many_details", f"A request may hold {MOST_VALUES:,} details. Send less at once."
                )
            if each.role == "system":  # A question in a tool's description isn't answered by the next field.
                memory.question = None
            settled = at + 1 if len(values) > known else settled
        then = [disjoint(first[each], each.text) for each in passages]
        now = [
            disjoint(
                spans + self.recall(each.text, memory) + exact.find(each.text, False, each.role == "user"), each.text
            )
            for each, spans in zip(passages[:settled], then, strict=False)
        ]
        return then, now + then[settled:]

    def recall(self, text: str, memory: Memory) -> list[Span]:
        """The known values in a text, and what the patterns find there."""
        memory.question = None
        return self.quick.find(text, memory=memory)


def _straddling(
    left: Passage, right: Passage, spans: list[Span], first: dict[Passage, list[Span]]
) -> list[tuple[str, str]]:
    """Adds both halves of a detail that two parts of a message cut through, and gives the whole."""
    shift = max(0, len(left.text) - _SEAM)
    seam = len(left.text) - shift
    for start, end, label in spans:
        if start < seam < end:
            half = Span(shift + start, len(left.text), label)
            if half in first[left] and right.text[0].isupper():  # A whole detail, and then a new sentence.
                break
            first[left].append(half)
            first[right].append(Span(0, end - seam, label))
            return [(left.text[half.start :] + right.text[: end - seam], label)]
    return []


def disjoint(spans: list[Span], text: str) -> list[Span]:
    """Of two spans that overlap, the earlier wins and then the longer. What is left of the other stays hidden."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
        elif rest := _TRIMMED.search(text, kept[-1].end, span.end):
            kept.append(QuotedSpan(*rest.span(), span.label).holding(rest[0], quoting_of(span)))
    return kept
