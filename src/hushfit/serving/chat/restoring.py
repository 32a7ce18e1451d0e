"""Putting the caller's values back into a filtered reply."""

import re

from hushfit.redact.structure.quoting import escaped
from hushfit.serving.chat.exact_values import is_recognisable
from hushfit.serving.chat.placeholders import LITERAL, Audience, Placeholders
from hushfit.serving.chat.surroundings import LINK, Surroundings, address_in

_LONGEST_LINK = 2048
# The value is the whole recipient, and nothing is sent until the reader writes or rings.
_RECIPIENT = re.compile(r"""(?:\]\(|href=["']?)?(?:mailto|tel):""", re.IGNORECASE)
_LONGEST_HOST = 256
_JOINED = re.compile(r"[A-Za-z0-9_.,\[\]【】［］\\-]*")
_OPENING = re.compile(r"\\?[\[【［]")
# As in [PHONE_1].example.org, which a client may make a link of. One ending alone is a file's.
_REST_OF_HOST = re.compile(r"[^,.]*(?:\.[^,.]+)+\.(?!gz|bz2|xz)[A-Za-z]{2}")


class Restorer:
    """Restores one text that arrives in pieces. The result doesn't depend on where it was cut.

    A client may fetch a link unasked, so a placeholder in a link stays, unless the caller wrote that very link.
    """

    def __init__(self, placeholders: Placeholders, audience: Audience, is_json: bool) -> None:
        self._placeholders = placeholders
        self._audience = audience
        self._around = Surroundings(is_json)
        self._variables: set[str] = set()
        self._held = ""
        self._before = ""  # The character before the held text.

    def feed(self, chunk: str, last: bool = False) -> str:
        spellings = self._placeholders.spellings
        text = self._before + self._held + chunk
        done = len(self._before)
        certain = len(text) if last else max(done, spellings.unfinished(text))
        out = []
        while (match := spellings.any.search(text, done)) and match.start() < certain:
            out.append(self._around.read(text[done : match.start()]))
            done = match.start()
            if (step := self._restored(match, last)) is None:
                certain = done
                break
            out.append(self._around.read(step[0]))
            done = step[1]
        end = max(done, certain)
        out.append(self._around.read(text[done:end]))
        self._before, self._held = text[max(0, end - 1) : end], text[end:]
        return "".join(out)

    def _restored(self, match: re.Match[str], last: bool) -> tuple[str, int] | None:
        """What to write and where to read on, or None if that depends on text still to come."""
        placeholder = self._placeholders.meant_by(match[0]) or ""
        value = self._placeholders.value_of(placeholder, self._audience)
        if value is None or placeholder.startswith(f"[{LITERAL}_"):
            return value or match[0], match.end()
        if match[0][0].isalnum():
            # In EMAIL_1 = "[EMAIL_1]", and from there on, the bare form is a variable's name.
            if len(match.string) < match.end() + 2 and not last:
                return None
            if match.string.startswith(("=", " ="), match.end()):
                self._variables.add(match[0])
            if match[0] in self._variables:
                return match[0], match.end()
        opened = self._around.open_link() if self._audience is Audience.READER else ""
        if opened and not _RECIPIENT.fullmatch(opened):
            return self._own_link(opened, match, last)
        after = _JOINED.match(match.string, match.end(), match.end() + _LONGEST_HOST)
        assert after is not None
        if after.end() == len(match.string) and not last:
            return None
        written = escaped(value, self._around.quoting)
        starts_a_host = self._audience is Audience.READER and _REST_OF_HOST.match(after[0])
        if starts_a_host or not is_recognisable(self._around.end, written, self._as_restored(after[0])):
            return match[0], match.end()
        return written, match.end()

    def _as_restored(self, text: str) -> str:
        """How the text after a value may come to read. A placeholder that is cut off may turn into digits."""
        table = self._placeholders
        text = table.spellings.any.sub(
            lambda match: table.value_of(table.meant_by(match[0]) or "", self._audience) or match[0], text
        )
        return _OPENING.sub("0", text)

    def _own_link(self, opened: str, match: re.Match[str], last: bool) -> tuple[str, int] | None:
        ahead = match.string[match.start() : match.start() + _LONGEST_LINK]
        link = LINK.match(opened + ahead) if self._placeholders.links else None
        if link is None or link.end() == len(opened) + _LONGEST_LINK:
            return match[0], match.end()
        if link.end() == len(link.string) and not last:
            return None
        address = address_in(link)
        written = opened[link.start(link.lastindex or 0) :]
        original = self._placeholders.links.get(address)
        if original is None or len(address) <= len(written) or not original.startswith(written):
            return match[0], match.end()
        return original[len(written) :], match.start() + len(address) - len(written)
