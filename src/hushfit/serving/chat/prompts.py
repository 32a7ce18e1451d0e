"""A chat request, checked against the table of fields, with its texts picked out for masking."""

import itertools
import re
from dataclasses import dataclass
from typing import Any

from hushfit.serving.chat import exact_json
from hushfit.serving.chat.exact_json import Number, String
from hushfit.serving.chat.fields import REQUEST, ByKey, Leaf, Refused, Required, Withheld
from hushfit.serving.refusals import Refusal, invalid

MOST_CHOICES = 16
WORD = re.compile(r"[a-z][a-z0-9_-]{0,31}|[0-9]{1,3}[a-z]")
MODEL = re.compile(r"[A-Za-z0-9_.:/-]{1,200}")
_FIELD_NAME = re.compile(r"[a-z_]{1,40}")
_MOST_DEPTH = 64
# Nobody's details, though a names model may think so, and masking one would break a schema.
_SCHEMA_WORDS = frozenset(
    re.split(
        r"\s+",
        """type object array string number integer boolean null properties required additionalProperties items enum
        const anyOf oneOf allOf $ref $defs $schema title description default examples format pattern minimum maximum
        minItems maxItems minLength maxLength name date date-time time email uri uuid""",
    )
)
_SAMPLES = ("enum", "const", "default", "example", "examples")


@dataclass(eq=False, kw_only=True)
class Passage(String):
    """One text of a request.

    Attributes:
        role: Who wrote it. The definitions of tools count as the system's, and a call's arguments as the tool's.
        cue: The name of the field that it is a value of.
        follows: The part before it in the same message.
    """

    kind: Leaf
    role: str
    cue: str | None = None
    follows: "Passage | None" = None

    @property
    def is_the_models(self) -> bool:
        return self.role == "assistant" or self.kind is Leaf.ARGUMENTS


class Chat:
    """A request. `body` keeps the caller's order of keys, and holds a `Passage` wherever there is text.

    `passed` names the withheld or unknown fields that the operator lets through. Their text is masked like any other.
    Raises a `Refusal` that names the field at fault, and quotes nothing.
    """

    def __init__(self, data: bytes, passed: frozenset[str] = frozenset()) -> None:
        try:
            sent = exact_json.loads(data)
        except (ValueError, RecursionError):
            raise Refusal(400, "invalid_json", "The body isn't JSON in UTF-8.") from None
        self.passages: list[Passage] = []
        self.left_out: set[str] = set()
        """The fields that the table withholds or doesn't know."""
        self._passed = passed
        rules = REQUEST | dict.fromkeys(sorted(passed - REQUEST.keys()), Leaf.ANY)
        self.body = self._read(sent, Required(rules), "", "system")
        if not sent["messages"]:
            raise invalid("`messages` is empty. Send at least one.")
        choices = (sent.get("n") or Number("1")).text
        if choices not in map(str, range(1, MOST_CHOICES + 1)):
            raise invalid(f"`n` is a whole number from 1 to {MOST_CHOICES}.")
        self.choices = int(choices)
        self.model: str = sent["model"]
        self.stream = bool(sent.get("stream"))
        self.wants_json = (sent.get("response_format") or {}).get("type", "text") != "text"

    def _read(self, value: Any, rule: Any, path: str, role: str) -> Any:
        if isinstance(rule, Required):
            if value is None:
                raise _wrong(path, "is missing")
            rule = rule.rule
        if value is None:
            return None
        if isinstance(rule, tuple):
            rule = rule[0] if isinstance(value, str) else rule[1]
        if isinstance(rule, Refused):
            if value not in rule.unless:
                raise Refusal(422, "unsupported_field", f"`{path}` isn't supported, since {rule.reason}. Leave it out.")
            return value
        if isinstance(rule, Leaf):
            return self._leaf(value, rule, path, role)
        if isinstance(rule, list):
            if not isinstance(value, list):
                raise _wrong(path, "must be a list")
            items = [self._read(each, Required(rule[0]), f"{path}[{at}]", role) for at, each in enumerate(value)]
            parts = [each["text"] for each in items if isinstance(each, dict) and "text" in each]
            for before, part in itertools.pairwise(parts):
                part.follows = before
            return items
        if not isinstance(value, dict):
            raise _wrong(path, "must be an object")
        return (
            self._chosen(value, rule, path, role) if isinstance(rule, ByKey) else self._object(value, rule, path, role)
        )

    def _chosen(self, value: dict[str, Any], rule: ByKey, path: str, role: str) -> Any:
        word = value.get(rule.key) or rule.default
        if not isinstance(word, str) or word not in rule.rules:
            raise _wrong(f"{path}.{rule.key}", f"must be one of {', '.join(rule.rules)}")
        if isinstance(chosen := rule.rules[word], Refused):
            return self._read(value, chosen, f"{path}.{word}", role)
        if rule.key == "role":
            role = {"developer": "system", "function": "tool"}.get(word, word)
        return self._object(value | {rule.key: word}, {rule.key: Leaf.WORD} | chosen, path, role)

    def _object(self, value: dict[str, Any], rules: dict[str, Any], path: str, role: str) -> dict[str, Any]:
        prefix = f"{path}." if path else ""
        rules = {
            name: rule.rule if isinstance(rule, Withheld) else rule
            for name, rule in rules.items()
            if not isinstance(rule, Withheld) or name in self._passed or value.get(name) in rule.unless
        }
        read = {name: self._read(value.get(name), rule, prefix + name, role) for name, rule in rules.items()}
        for name in value.keys() - rules.keys():
            if value[name] not in (None, []):
                self.left_out.add(re.sub(r"\[\d+\]", "", prefix) + (name if _FIELD_NAME.fullmatch(name) else "?"))
        return {name: read[name] for name in value if name in rules}

    def _leaf(self, value: Any, kind: Leaf, path: str, role: str) -> Any:
        if kind is Leaf.ANY:
            return self._free(value, False, path, path, 0)
        if not _fits(value, kind):
            raise _wrong(path, f"must be {kind.value}")
        if kind in (Leaf.DATA, Leaf.SCHEMA):
            return self._free(value, kind is Leaf.SCHEMA, None, path, 0)
        if kind in (Leaf.NUMBER, Leaf.FLAG, Leaf.WORD, Leaf.MODEL, Leaf.BIASES):
            return value
        return self._passage(Passage(value, kind=kind, role="tool" if kind is Leaf.ARGUMENTS else role))

    def _free(self, value: Any, is_schema: bool, cue: str | None, path: str, depth: int) -> Any:
        """Any JSON. In a schema, a property's name cues its sample values alone, and other numbers are bounds."""
        if depth > _MOST_DEPTH:
            raise _wrong(path, f"is nested more than {_MOST_DEPTH} deep")
        if isinstance(value, list):
            return [self._free(each, is_schema, cue, path, depth + 1) for each in value]
        if isinstance(value, dict):
            read = {}
            for name, each in value.items():
                is_sample = is_schema and name in _SAMPLES
                inner = cue if is_sample or (is_schema and name in _SCHEMA_WORDS - {"name", "email"}) else name
                key = self._free(name, True, None, path, depth)
                read[key] = self._free(each, is_schema and not is_sample, inner, path, depth + 1)
            return read
        if isinstance(value, Number) and not is_schema:
            return self._passage(Passage(value.text, value, kind=Leaf.TEXT, role="system", cue=cue))
        if isinstance(value, str) and value not in _SCHEMA_WORDS:
            return self._passage(Passage(value, kind=Leaf.TEXT, role="system", cue=None if is_schema else cue))
        return value

    def _passage(self, passage: Passage) -> Passage:
        self.passages.append(passage)
        return passage


def _fits(value: Any, kind: Leaf) -> bool:
    match kind:
        case Leaf.NUMBER:
            return isinstance(value, Number)
        case Leaf.FLAG:
            return isinstance(value, bool)
        case Leaf.WORD | Leaf.MODEL:
            return isinstance(value, str) and bool((WORD if kind is Leaf.WORD else MODEL).fullmatch(value))
        case Leaf.BIASES:
            return isinstance(value, dict) and all(
                re.fullmatch(r"[0-9]{1,7}", token) and isinstance(bias, Number) for token, bias in value.items()
            )
    return isinstance(value, dict if kind in (Leaf.DATA, Leaf.SCHEMA) else str)


def _wrong(path: str, fault: str) -> Refusal:
    return invalid(f"`{path}` {fault}." if path else f"The body {fault}.")
