"""A request as it goes upstream, with a numbered placeholder for each value."""

import functools
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hushfit.redact import Memory
from hushfit.redact.spans import Span
from hushfit.redact.stream import placeholders as with_placeholders
from hushfit.redact.structure.quoting import value_of
from hushfit.serving.chat import exact_json
from hushfit.serving.chat.fields import Leaf
from hushfit.serving.chat.finding import MOST_VALUES, Finder, disjoint
from hushfit.serving.chat.placeholders import Placeholders, Spellings
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Chat, Passage
from hushfit.serving.chat.surroundings import LINK, address_in

_ALIAS = re.compile(r"masked_[0-9]+")


@dataclass(frozen=True, repr=False)
class Masked:
    """What goes upstream, and what it takes to restore the reply."""

    body: bytes
    placeholders: Placeholders
    tool_names: dict[str, str]
    """The caller's own name for each tool, by the name that went upstream."""
    note_reply: Callable[[str], None]
    """Takes each text as the caller gets it, so that its values are hidden when it returns in the history."""


class ChatMasker:
    """Masks requests. Threads may share it, and no value outlives its request.

    Values are numbered in the order in which they became known, so a longer history gives its earlier values the same
    numbers. The model sees one name for each person, and the provider's prompt cache stays valid.
    """

    def __init__(self, policy: ChatPolicy, names: bool) -> None:
        self._policy = policy
        self._finder = Finder(policy, names)
        self._spellings = Spellings(policy.labels)
        self.redactor, self.quick = self._finder.redactor, self._finder.quick

    def mask(self, chat: Chat, caller: str) -> Masked:
        """Masks the passages of `chat` in place."""
        texts = [each for each in chat.passages if each.kind in (Leaf.TEXT, Leaf.ARGUMENTS)]
        # It also holds the parts of names, and must never forget one within a request.
        memory = Memory(8 * MOST_VALUES)
        then, now = self._finder.find(caller, texts, memory)
        table = Placeholders(self._spellings)
        for passage, spans in zip(texts, self._numbered(texts, then, now, table), strict=True):
            self._write(passage, spans, table)
        tool_names = self._mask_identifiers(chat.passages, caller, memory)
        note_reply = functools.partial(self._finder.cache.note_reply, caller, values=table.values)
        return Masked(exact_json.dumps(chat.body), table, tool_names, note_reply)

    def _numbered(
        self, texts: Sequence[Passage], then: list[list[Span]], now: list[list[Span]], table: Placeholders
    ) -> list[list[Span]]:
        """Issues the placeholders, and gives each passage's spans with its look-alikes."""
        known_at: dict[str, int] = {}  # By each value and each of its words, in any case.
        for at, (passage, spans) in enumerate(zip(texts, then, strict=True)):
            for span in spans:
                value = value_of(span, passage.text).casefold()
                for piece in (_letters(value), *re.findall(r"\w+", value)):
                    known_at.setdefault(piece, at)
        # An earlier passage may spell a value differently. That spelling waits its turn, or it would shift the others.
        late: dict[int, list[tuple[Passage, Span]]] = {}
        for at, passage in enumerate(texts):
            for span in sorted(set(now[at]) - set(then[at])):
                turn = max(at, known_at.get(_letters(value_of(span, passage.text).casefold()), len(texts) - 1))
                late.setdefault(turn, []).append((passage, span))
        numbered = []
        for at, passage in enumerate(texts):
            literals = list(table.look_alikes(passage.text, from_a_call=passage.kind is Leaf.ARGUMENTS))
            ours = [Span(*match.span(), "") for match in self._spellings.exact.finditer(passage.text)]
            for each, span in [
                *((passage, span) for span in disjoint(literals + ours + then[at], passage.text)),
                *late.get(at, ()),
            ]:
                self._issue(each, span, table)
            numbered.append([span for span in disjoint(literals + ours + now[at], passage.text) if span.label])
        return numbered

    def _issue(self, passage: Passage, span: Span, table: Placeholders) -> str:
        if not span.label:
            return ""
        return table.issue(value_of(span, passage.text), span.label, self._policy.restores(passage.role, span.label))

    def _write(self, passage: Passage, spans: list[Span], table: Placeholders) -> None:
        masked = with_placeholders(passage.text, spans, name=lambda span: self._issue(passage, span, table))
        if passage.kind is not Leaf.ARGUMENTS:  # There, it is most likely ours, in a call that wasn't restored.
            table.note_sent(masked)
        if spans:
            self._note_links(passage, spans, table)
        passage.text = masked

    def _note_links(self, passage: Passage, spans: list[Span], table: Placeholders) -> None:
        """Notes the caller's own links, which may come back whole."""
        starts = [span.start for span in spans]
        for link in LINK.finditer(passage.text):
            address, start = address_in(link), link.start(link.lastindex or 0)
            inside = spans[bisect_left(starts, start) : bisect_left(starts, start + len(address))]
            if inside and "\\" not in address and all(self._policy.restores(passage.role, s.label) for s in inside):
                sent = with_placeholders(address, inside, start, name=lambda span: self._issue(passage, span, table))
                table.links[sent] = address

    def _mask_identifiers(self, passages: Sequence[Passage], caller: str, memory: Memory) -> dict[str, str]:
        """A placeholder isn't a valid name, so an identifier that holds a detail gets an alias."""
        tools = {each.text for each in passages if each.kind is Leaf.TOOL}
        found = self._finder.cache.find_many(caller, [form for name in tools for form in _forms(name)])
        aliases: dict[str, str] = {}
        tool_names = {}
        for each in passages:
            own = each.text
            if each.kind is Leaf.USER:
                each.text = self._finder.cache.digest(caller, f"\0{own}").hex()
            elif each.kind in (Leaf.SPEAKER, Leaf.TOOL, Leaf.CALL_ID):
                # A speaker's name is a name by definition, whether or not a detector would know it.
                if (
                    each.kind is Leaf.SPEAKER
                    or _ALIAS.fullmatch(own)
                    or any(found.get(form) or self._finder.recall(form, memory) for form in _forms(own))
                ):
                    each.text = aliases.setdefault(own, f"masked_{len(aliases) + 1}")
                if each.kind is Leaf.TOOL:
                    tool_names[each.text] = own
        return tool_names


def _forms(identifier: str) -> list[str]:
    return list(dict.fromkeys([identifier, identifier.replace("_", " ")]))


def _letters(value: str) -> str:
    return re.sub(r"\W", "", value)
