"""Pairs of a key and a value: query strings, `key=value` logs, .env, INI, YAML and "Label: value" forms."""

import re
from typing import NamedTuple

from hushfit.redact.cues.secrets import find_password, is_in_code
from hushfit.redact.cues.table import fold
from hushfit.redact.structure.json_text import STRING_BODIES, STRING_FORMATS, JsonText
from hushfit.redact.structure.keys import label_if_key, label_of, label_of_role, nested_label
from hushfit.redact.structure.markup import TAG
from hushfit.redact.structure.protocols import Host
from hushfit.redact.structure.source import Source
from hushfit.redact.structure.vcard import property_before, read_property

_REACH = 100
# These read backwards from the sign, on reversed text.
_IDENTIFIER = re.compile(r"""[ \t]{0,24}["']?((?:[\w.\[\]-]|[BD]5%)+)""")
_COLOUR = re.compile(r"m[0-9;]{0,20}\[\x1b")
_HINT = r"\)[^()?!。？！\r\n]{1,40}\("
_CLAUSE = re.compile(rf"[ \t]{{0,24}}(?:{_HINT})?(?:(?! \.|  )[^,;:|{{(\[<>=?!&\t\r\n，；：。？！、])*")
_QUALIFIER = r"(?i:first|last|full|given|family|middle|maiden|home|work|mobile|phone|birth|email|card|passport|id)"
_LAST_KEY = re.compile(
    rf"(?<![^\s,;|，；])(?:(?:\w+ of|{_QUALIFIER}) )?[^\s,;|，；()]+(?: ?\([^()]*\))?[ \t]*$|(?<=[，；])[^，；]+$"
)
_NEXT_SIGN = re.compile(r"(?<=[^\W\d]|[).])(?::(?![/\\:])|：)")
_NEXT_PAIR = re.compile(
    r"""[\s,;&]+(?:\x1b\[[0-9;]*m)*[\w.\[\]-]{1,64}(?:\x1b\[[0-9;]*m)?=(?!=)|\s+[#;]\s"""
    r"""| [a-z./][\w./-]*(?: [\w./-]+){0,3} --?[A-Za-z]"""  # the command that a shell variable is set for
)
_QUERY_VALUE = re.compile(r"""[^&\s#"'<>]*""")
_QUERY_GOES_ON = re.compile(r"""[^&\s"'<>]{0,2000}&[\w.%\[\]-]{1,64}=""")
_WORD_VALUE = re.compile(r"""\S*?(?=[,;)\]}."']{0,4}(?:\s|$))""")
_CLAUSE_END = re.compile(r"""[,;.]["']?\s|["'](?:\s|$)|[，；。]""")
_LINE_OPENING = re.compile(r"[\s\ufeff]*(?:(?:export|set|ENV) +)?")
_GAP = re.compile(r"(?:\*\*|__)?[ \t]*")
_BLOCK_SCALAR = re.compile(r"(?:[|>][-+]?)?\s*$")
_CODE = re.compile(
    r"(?:str|int|bytes|bool|string|String|date|Optional|None|null|nil|true|false|await|new|self|this)(?![^\s,;:)\[.=|])"
    r"|[A-Za-z_][A-Za-z_.]*[(\[](?:[\w\"'.,=\s]*[)\]]|\s*$)|\$\{|\{\{"
)
_DOUBLED = re.compile(r"(?:[^'\r\n]++|'')*+(?=')")
_LAST_BACKSLASH = re.compile(r"\\'(?:[,\]}]|\s*$)")
_IN_BRACES = re.compile(r"(?:\{[^{}]*| \[[^\[\]]*|[\]}], [\w-]+)$")
_FLOW_KEY = re.compile(r"\[*\{[\w-]+: ")
_FLOW_END = re.compile(r" *(?:[\]}]+(?=[\s,;)]|$)|, [\w.'\"@-]+:)")
_VARIABLE = re.compile(r"[a-z]+(?:(?:[._][a-z]+)+|[A-Z][a-z]+|(?=\s*$))\b(?![@.-])")
_YAML_KEY = re.compile(r"[ -]*+[\w.-]+:")
_NAMED_ITEM = re.compile(r" *- +name")
_CLOSING_TAG = re.compile(r"</[^\W\d][\w:.-]{0,63}>")
_TAG = re.compile(TAG)
_LONGEST_VALUE = 2048


class Key(NamedTuple):
    start: int
    name: str
    label: str | None
    in_query: bool = False
    in_card: bool = False


def key_before(text: str, sign: int, floor: int, inherited: str | None = None) -> Key | None:
    """The key of the pair whose sign is at `sign`, if its value needs reading. It starts no earlier than `floor`."""
    backwards = text[max(floor, sign - _REACH) : sign][::-1]
    if "\x1b" in backwards:
        backwards = _COLOUR.sub("", backwards)
    if text[sign] == "=":
        if not (word := _IDENTIFIER.match(backwards)):
            return None
        start = sign - word.end()
        name = word[1][::-1]
        parent, _, leaf = re.sub(r"\]|%5D", "", name).replace("%5B", ".").replace("[", ".").strip(".").rpartition(".")
        label = label_of(name) or (nested_label(leaf, parent, label_of(parent)) if parent else None)
        label = label or label_of_role(name)
        in_query = start > 0 and text[start - 1] in "?&"
        is_quoted = text.startswith(('"', ' "'), sign + 1)
        return Key(start, name, label, in_query) if label or in_query or is_quoted else None
    if card := property_before(text, sign):
        return Key(card.start(), card[1], None, in_card=True)
    clause = _CLAUSE.match(backwards)
    assert clause is not None
    name = clause[0][::-1]
    label = nested_label(name.strip(" -"), "", inherited) if name.count(" ") < 12 else None
    # A key without a hint has at most three words.
    earlier = name.rsplit(maxsplit=3)[:-3] if "(" not in name else None
    last = _LAST_KEY.search(name, len(earlier[0]) if earlier else 0) if label or " " in name else None
    if last and not label:
        # "File name" is no person's, but a log's prefix or an earlier value says nothing about the last word.
        found = label_of(last[0])
        label = found if found != "PERSON" or not name.replace(" ", "").isalpha() else None
    return Key(sign - len(last[0]) if last else sign, name, label) if label else None


def read_pair(reader: Host, line: Source, sign: int, key: Key) -> int:
    """Reads a pair from its sign on, and returns where its value ends."""
    text, view = line.text, reader.view
    if key.in_card:
        return read_property(view, line, key.start, sign, key.name)
    if getattr(key.label, "shape", "") == "full name" and not text[sign + 1 : sign + 4].lstrip(" \"'")[:1].isupper():
        key = key._replace(label=None)
    if text[key.start : sign].isascii() and key.label:
        view.spare(line, key.start, sign)
    is_query = text[sign] == "=" and (key.in_query or _QUERY_GOES_ON.match(text, sign))
    gap = _GAP.match(text, sign + 1)
    start = sign + 1 if is_query or not gap else gap.end()
    if text[sign] == "=" and start > sign + 1 and _NEXT_PAIR.match(text, sign + 1):
        start = sign + 1
    view.add(line.cut(sign, start))
    if text[sign] == ":" and _NAMED_ITEM.fullmatch(text, 0, sign):
        # In YAML's "- name: DB_PASSWORD", the name cues the `value` below it.
        named = label_if_key(text[start:].rstrip())
        reader.parent = (key.start - 1, named) if named else None
        if named:
            view.add(line.cut(start, len(text)), prose=False)
            return len(text)
    quote = text[start : start + 1]
    body = STRING_BODIES[quote].match(text, start + 1) if quote in STRING_BODIES else None
    if body:
        # YAML doubles a single quote, as SQL does, and there a backslash may end the string.
        doubled = _DOUBLED.match(text, start + 1) if quote == "'" else None
        if doubled and (text.startswith("''", body.end()) or _LAST_BACKSLASH.match(text, doubled.end() - 1)):
            body = doubled
        is_closed = text.startswith(quote, body.end())
        if is_closed or _YAML_KEY.fullmatch(text, 0, sign + 1):
            view.syntax(quote, quote)
            reader.value(line.cut(*body.span()).decoded("sql" if body is doubled else STRING_FORMATS[quote]), key.label)
            view.syntax(quote * is_closed, quote * is_closed)
            return body.end() + is_closed
    if is_query:
        return _read_parameter(reader, line, start, key.label)
    if _BLOCK_SCALAR.match(text, start):
        reader.parent = (len(text) - len(text.lstrip(" ")), key.label)
        return start
    if text.startswith(('{"', "{'", '["', "['", "{ ", "[ ", "{}", "[]"), start) or text[start:].rstrip() in ("{", "["):
        reader.open = JsonText(reader, key.label)
        return start
    if key.label is None or _FLOW_KEY.match(text, start):
        return start
    is_password = getattr(key.label, "shape", "") == "password"
    in_code = is_in_code(text, sign)
    word = _VARIABLE.match(text, start)
    if _CODE.match(text, start) or (word and not is_password and (in_code or word[0] == key.name)):
        view.add(line.cut(start, end := word.end() if word else start), prose=False)
        return end
    end = _end_of_value(text, start, sign, key)
    # A blank line ends the reading of markup, so this may be an element's text.
    if closing := _CLOSING_TAG.search(text, start, end + _REACH):
        tag = _TAG.search(text, start, closing.end())
        end = min(end, (tag or closing).start())
    if is_password and in_code:
        near = text[(left := max(0, key.start - _REACH)) : end + 3]
        found = find_password(near, fold(near), key.start - left, sign - left)
        end = left + found[0][1] if found else start
    reader.value(line.cut(start, end), key.label)
    return end


def _read_parameter(reader: Host, line: Source, start: int, label: str | None) -> int:
    value = _QUERY_VALUE.match(line.text, start)
    assert value is not None
    reader.value(line.cut(*value.span()).decoded("url"), label)
    if not line.text.startswith("&", value.end()):
        return value.end()
    separator = "&amp;" if line.text.startswith("&amp;", value.end()) else "&"
    reader.view.syntax(separator)
    return value.end() + len(separator)


def _end_of_value(text: str, start: int, sign: int, key: Key) -> int:
    end = start + len(text[start : start + _LONGEST_VALUE].rstrip())
    if text[sign] == "=":
        if pair := _NEXT_PAIR.search(text, start, min(end, start + _REACH)):
            return pair.start()
        is_whole_line = key.start < _REACH and _LINE_OPENING.fullmatch(text, 0, key.start)
        if is_whole_line or key.label in ("PERSON", "ADDRESS", "BIRTH_DATE", "PHONE", "CARD", "IBAN"):
            return end
        word = _WORD_VALUE.match(text, start, end)
        return word.end() if word else end
    if (
        (comment := text.find(" # ", start, end)) >= 0
        and key.label == "SECRET"
        and _YAML_KEY.fullmatch(text, 0, sign + 1)
    ):
        end = start + len(text[start:comment].rstrip()) if text[0].islower() or text[0] == " " else end
    after_list = max(start, text.find("]", start, end) + 1) if text.startswith("[", start) else start
    if _IN_BRACES.search(text, max(0, sign - _REACH), sign) and (closing := _FLOW_END.search(text, after_list, end)):
        end = closing.start()
    if key.label == "SECRET" and (comma := _CLAUSE_END.search(text, start, end)):
        end = comma.start()
    for following in _NEXT_SIGN.finditer(text, start, min(end + 1, start + 2 * _REACH)):
        last = _LAST_KEY.search(text, start, following.start())
        if last and last.start() > start:
            return start + len(text[start : last.start()].rstrip(" \t,;|，；"))
    return end
