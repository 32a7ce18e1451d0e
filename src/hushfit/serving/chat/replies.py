"""What of an upstream's reply reaches the caller: the fields of `reply_fields`, filtered and then restored."""

import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from hushfit.redact import OutputFilter
from hushfit.serving.chat.masking import Masked
from hushfit.serving.chat.placeholders import Audience
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Chat
from hushfit.serving.chat.reply_fields import TEXTS, Annotation, Call, Called, MessagePart, Reply
from hushfit.serving.chat.reply_text import ReplyText

_FINISHES = ("stop", "length", "tool_calls", "content_filter", "function_call")


@dataclass
class _Draft:
    """One choice as it arrives. JSON, in calls or as the content, is held until it is whole."""

    streams: dict[str, ReplyText] = field(default_factory=dict)
    content: list[str] = field(default_factory=list)  # As the model wrote it.
    shown: dict[str, list[str]] = field(default_factory=dict)
    annotations: list[Annotation] = field(default_factory=list)
    calls: dict[int, list[Call]] = field(default_factory=dict)
    function_call: list[Called] = field(default_factory=list)
    finished: bool = False


class ReplyFilter:
    """Filters and restores one reply. A whole reply is a stream of one chunk. Bad replies raise ValueError."""

    def __init__(
        self, output_filter: OutputFilter, policy: ChatPolicy, chat: Chat, masked: Masked, call_id: str
    ) -> None:
        self._filter = output_filter
        self._restore_in = policy.restore_in
        self._masked = masked
        self._wants_json = chat.wants_json
        self._drafts: dict[int, _Draft] = {}
        self._head: dict[str, Any] = {
            "id": call_id,
            "object": "chat.completion.chunk" if chat.stream else "chat.completion",
            "created": int(time.time()),
            "model": chat.model,
        }

    @property
    def finished(self) -> bool:
        return bool(self._drafts) and all(draft.finished for draft in self._drafts.values())

    def whole(self, data: bytes) -> dict[str, Any]:
        reply = Reply.model_validate_json(data)
        choices = []
        for index, choice in enumerate(reply.choices):
            filtered = self._advance(index, choice.message or MessagePart(), choice.finish_reason or "stop")
            message = {"content": None} | filtered.pop("delta")
            for call in message.get("tool_calls", ()):
                del call["index"]
            choices.append(filtered | {"message": message})
        return self._with_head(choices, reply)

    def chunk(self, data: bytes) -> dict[str, Any]:
        reply = Reply.model_validate_json(data)
        choices = [self._advance(each.index, each.delta or MessagePart(), each.finish_reason) for each in reply.choices]
        return self._with_head(choices, reply)

    def last_chunk(self) -> dict[str, Any]:
        """Ends the open choices of a stream that the upstream says is complete."""
        still_open = [index for index, draft in self._drafts.items() if not draft.finished]
        return self._head | {"choices": [self._advance(index, MessagePart(), "stop") for index in still_open]}

    def _with_head(self, choices: list[dict[str, Any]], reply: Reply) -> dict[str, Any]:
        self._head |= reply.model_dump(include={"model", "service_tier", "system_fingerprint"}, exclude_none=True)
        out = self._head | reply.model_dump(include={"usage", "moderation"}, exclude_none=True)
        out["choices"] = choices
        for verdict in out.get("moderation", {}).values():
            if "message" in verdict:
                verdict["message"] = self._filter.filter(verdict["message"]).text
        if reply.metadata is not None:
            out["metadata"] = {self._text(key): self._text(value) for key, value in reply.metadata.items()}
        if reply.obfuscation is not None:
            # It pads a chunk to hide its length, which the filter has changed.
            out["obfuscation"] = secrets.token_urlsafe(secrets.randbelow(16))
        return out

    def _advance(self, index: int, delta: MessagePart, finish: str | None) -> dict[str, Any]:
        out: dict[str, Any] = {} if index in self._drafts else {"role": "assistant"}
        draft = self._drafts.setdefault(index, _Draft())
        texts = {name: text for name in TEXTS if (text := getattr(delta, name)) is not None}
        if draft.finished:
            if any(texts.values()) or delta.tool_calls or delta.function_call:
                raise ValueError("A choice went on after its end.")
            return {"index": index, "delta": out, "finish_reason": None}
        draft.content.append(texts.get("content", ""))
        for name, text in texts.items():
            if name == "content" and self._wants_json:
                out[name] = ""
                continue
            if name not in draft.streams:
                draft.streams[name] = ReplyText(self._filter, self._masked.placeholders)
            out[name] = draft.streams[name].feed(text)
        for place, call in enumerate(delta.tool_calls or ()):
            draft.calls.setdefault(place if call.index is None else call.index, []).append(call)
        draft.function_call += filter(None, [delta.function_call])
        draft.annotations += [each for each in delta.annotations or () if each.url_citation.url]
        if not finish:
            for name in texts:
                draft.shown.setdefault(name, []).append(out[name])
            return {"index": index, "delta": out, "finish_reason": None}
        self._finish(draft, out)
        return {"index": index, "delta": out, "finish_reason": finish if finish in _FINISHES else "stop"}

    def _finish(self, draft: _Draft, out: dict[str, Any]) -> None:
        draft.finished = True
        for name, stream in draft.streams.items():
            out[name] = out.get(name, "") + stream.feed("", last=True)
        content = "".join(draft.content)
        if content and self._wants_json:
            out["content"] = self._text(content, is_json=True)
        shown = {name: "".join(draft.shown.get(name, ())) + out.get(name, "") for name in TEXTS}
        for text in shown.values():
            self._masked.note_reply(text)
        if draft.annotations:
            out["annotations"] = [self._annotation(each, content, shown["content"]) for each in draft.annotations]
        if draft.calls:
            out["tool_calls"] = [self._call(index, pieces) for index, pieces in enumerate(draft.calls.values())]
        if draft.function_call:
            out["function_call"] = self._called(draft.function_call, "arguments")

    def _text(self, text: str, audience: Audience = Audience.READER, is_json: bool = False) -> str:
        return ReplyText(self._filter, self._masked.placeholders, audience, is_json).whole(text)

    def _annotation(self, annotation: Annotation, content: str, shown: str) -> dict[str, Any]:
        """A citation, with its offsets moved to where the cited words now are."""
        cited = annotation.url_citation
        words = self._text(content[cited.start_index : cited.end_index])
        places = [match.start() for match in re.finditer(re.escape(words), shown)]
        expected = min(max(cited.start_index, 0), len(content)) * len(shown) / max(len(content), 1)
        start = min(places, key=lambda place: abs(place - expected), default=len(shown))
        citation = {
            "start_index": start,
            "end_index": min(start + len(words), len(shown)),
            "title": self._text(cited.title),
            "url": self._text(cited.url, Audience.OTHER),
        }
        return {"type": "url_citation", "url_citation": citation}

    def _call(self, index: int, pieces: list[Call]) -> dict[str, Any]:
        call_id = self._identifier(next((piece.id for piece in pieces if piece.id), f"call_{index}"))
        if custom := [piece.custom for piece in pieces if piece.custom]:
            return {"index": index, "id": call_id, "type": "custom", "custom": self._called(custom, "input")}
        function = self._called([piece.function for piece in pieces if piece.function], "arguments")
        return {"index": index, "id": call_id, "type": "function", "function": function}

    def _called(self, pieces: list[Called], key: str) -> dict[str, str]:
        name = "".join(piece.name or "" for piece in pieces)
        own = self._masked.tool_names.get(name)
        audience = Audience.NAMED_TOOL if own in self._restore_in else Audience.OTHER
        text = self._text("".join(getattr(piece, key) or "" for piece in pieces), audience, is_json=key == "arguments")
        self._masked.note_reply(text)
        return {"name": own or self._identifier(name), key: text}

    def _identifier(self, name: str) -> str:
        """The name, or a fresh one if it holds a detail. A mask isn't a valid name."""
        harmless = all(self._filter.filter(form).text == form for form in {name, name.replace("_", " ")})
        return name if harmless else "masked_" + "".join(secrets.choice("bcdfghjkmnpqrstvwxz") for _ in range(12))
