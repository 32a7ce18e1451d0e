"""One text of a reply: filtered first, with the request's placeholders spared, and then restored."""

from hushfit.redact import OutputFilter
from hushfit.redact.output.fields import without_records
from hushfit.serving.chat.placeholders import Audience, Placeholders
from hushfit.serving.chat.restoring import Restorer


class ReplyText:
    """The filter never sees a restored value, so it can't hide one, and a value can't change what it blocks."""

    def __init__(
        self,
        output_filter: OutputFilter,
        placeholders: Placeholders,
        audience: Audience = Audience.READER,
        is_json: bool = False,
    ) -> None:
        self._filter = output_filter
        self._stream = output_filter.stream()
        self._placeholders = placeholders
        self._restorer = Restorer(placeholders, audience, is_json)
        self._is_json = is_json
        self._held = ""
        self._before = ""  # The character before the held text.
        self._fed = 0

    def whole(self, text: str) -> str:
        return self.feed(without_records(text, self._filter) if self._is_json else text, last=True)

    def feed(self, chunk: str, last: bool = False) -> str:
        spellings = self._placeholders.spellings
        text = self._before + self._held + chunk
        start = len(self._before)
        end = len(text) if last else max(start, spellings.unfinished(text))
        for match in spellings.any.finditer(text, start):
            if match.start() >= end:
                break
            end = max(end, match.end())
            # After "password:", or to a names model, a placeholder looks like a detail.
            if self._placeholders.meant_by(match[0]):
                self._stream.spare(self._fed + match.start() - start, self._fed + match.end() - start)
        self._fed += end - start
        self._before, self._held = text[max(0, end - 1) : end], text[end:]
        return self._restorer.feed(self._stream.advance(text[start:end], last)[0], last)
