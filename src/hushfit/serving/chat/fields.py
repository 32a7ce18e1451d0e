"""What becomes of each field of a chat request. A test holds this table against the `openai` package's types."""

import enum
from dataclasses import dataclass
from typing import Any


class Leaf(enum.Enum):
    """What a field holds. The value says so in an error."""

    # These pass as they are.
    NUMBER = "a number"
    FLAG = "true or false"
    WORD = "a short word in lower case"
    MODEL = "a model's name"
    BIASES = "an object from token IDs to numbers"
    # These are masked.
    TEXT = "text"
    ARGUMENTS = "a tool's input as text"
    TOOL = "a tool's name"
    CALL_ID = "a call's ID"
    SPEAKER = "a speaker's name"
    USER = "an identifier as text"
    DATA = "an object"
    SCHEMA = "a JSON schema"
    ANY = "any JSON"


@dataclass(frozen=True)
class Refused:
    """A field that can't go upstream, unless it is null or has one of the values that ask for nothing."""

    reason: str
    unless: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Withheld:
    """A field that lets the provider keep a chat, or tie it to a person. It is left out unless the operator passes it.

    The values in `unless` ask for the opposite, and always pass.
    """

    rule: Any
    unless: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Required:
    """A field that can't be null or left out."""

    rule: Any


@dataclass(frozen=True)
class ByKey:
    """An object whose rule depends on the word under one of its keys."""

    key: str
    rules: dict[str, Any]
    default: str | None = None


# A rule is one of the above, a dict for an object, a list of one rule for an array, or a tuple of alternatives.
NUMBER, FLAG, WORD, TEXT = Leaf.NUMBER, Leaf.FLAG, Leaf.WORD, Leaf.TEXT
_TOOL = Required(Leaf.TOOL)
_SOUND = "sound can't be masked or filtered"
_TOKENS = "the tokens would spell out what the filter hides"

_PART = ByKey(
    "type",
    {
        "text": {"text": Required(TEXT), "prompt_cache_breakpoint": {"mode": WORD, "ttl": WORD}},
        "refusal": {"refusal": Required(TEXT)},
        "image_url": Refused("an image can't be masked"),
        "input_audio": Refused(_SOUND),
        "file": Refused("a file can't be masked"),
    },
)
_CONTENT = (TEXT, [_PART])
_CALLED = {"name": _TOOL, "arguments": Required(Leaf.ARGUMENTS)}
_CALL = ByKey(
    "type",
    {
        "function": {"id": Required(Leaf.CALL_ID), "index": NUMBER, "function": Required(_CALLED)},
        "custom": {"id": Required(Leaf.CALL_ID), "custom": Required({"name": _TOOL, "input": Leaf.ARGUMENTS})},
    },
    default="function",
)
_SAID = {"content": _CONTENT, "name": Leaf.SPEAKER}
_MESSAGE = ByKey(
    "role",
    {
        "system": _SAID,
        "developer": _SAID,
        "user": _SAID,
        "assistant": {
            "reasoning": TEXT,
            "reasoning_content": TEXT,
            **_SAID,
            "refusal": TEXT,
            "function_call": _CALLED,
            "tool_calls": [_CALL],
            "audio": Refused(_SOUND),
        },
        "tool": {"content": _CONTENT, "tool_call_id": Leaf.CALL_ID, "name": Leaf.TOOL},
        "function": {"content": _CONTENT, "name": Leaf.TOOL},
    },
)
_FUNCTION = {"name": _TOOL, "description": TEXT, "parameters": Leaf.SCHEMA, "strict": FLAG}
_FORMAT = ByKey("type", {"text": {}, "grammar": {"grammar": {"definition": TEXT, "syntax": WORD}}})
_TOOLS = {
    "function": {"function": Required(_FUNCTION)},
    "custom": {"custom": Required({"name": _TOOL, "description": TEXT, "format": _FORMAT})},
}
_ALLOWED_TOOLS = {"allowed_tools": {"mode": WORD, "tools": [ByKey("type", _TOOLS)]}}
_JSON_SCHEMA = {"name": _TOOL, "description": TEXT, "schema": Leaf.SCHEMA, "strict": FLAG}
_LOCATION = {"type": WORD, "approximate": dict.fromkeys(("city", "country", "region", "timezone"), TEXT)}

# Placeholders are numbered in this order: what stays the same from turn to turn, the messages, and then the rest.
REQUEST: dict[str, Any] = {
    "model": Required(Leaf.MODEL),
    "tools": [ByKey("type", _TOOLS)],
    "functions": [_FUNCTION],
    "response_format": ByKey("type", {"text": {}, "json_object": {}, "json_schema": {"json_schema": _JSON_SCHEMA}}),
    "messages": Required([_MESSAGE]),
    "tool_choice": (WORD, ByKey("type", _TOOLS | {"allowed_tools": _ALLOWED_TOOLS})),
    "function_call": (WORD, {"name": _TOOL}),
    "prediction": {"type": WORD, "content": _CONTENT},
    "stop": (TEXT, [TEXT]),
    "metadata": Withheld(Leaf.DATA),
    "web_search_options": {"search_context_size": WORD, "user_location": Withheld(_LOCATION)},
    "logit_bias": Leaf.BIASES,
    "moderation": {"model": Leaf.MODEL, "policy": {"input": {"mode": WORD}, "output": {"mode": WORD}}},
    "store": Withheld(FLAG, unless=(False,)),
    "prompt_cache_retention": Withheld(WORD, unless=("in_memory", "in-memory")),
    "prompt_cache_options": Withheld({"mode": WORD, "ttl": WORD}),
    "stream_options": {"include_usage": FLAG, "include_obfuscation": FLAG},
    **dict.fromkeys(("user", "safety_identifier", "prompt_cache_key"), Withheld(Leaf.USER)),
    **dict.fromkeys(("stream", "parallel_tool_calls"), FLAG),
    **dict.fromkeys(("reasoning_effort", "verbosity", "service_tier"), WORD),
    **dict.fromkeys(("n", "seed", "max_tokens", "max_completion_tokens", "temperature", "top_p"), NUMBER),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), NUMBER),
    # The sampling options that servers of open models add.
    **dict.fromkeys(("top_k", "min_p", "min_tokens", "repetition_penalty"), NUMBER),
    "audio": Refused(_SOUND),
    "modalities": Refused(_SOUND, unless=(["text"], [])),
    "logprobs": Refused(_TOKENS, unless=(False,)),
    "top_logprobs": Refused(_TOKENS),
}
