"""The fields of an upstream's reply that are read. A test holds them against the `openai` package's types."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from hushfit.serving.chat.prompts import MODEL, MOST_CHOICES

TEXTS = ("reasoning", "reasoning_content", "content", "refusal")
OUR_OWN = ("id", "object", "created", "role", "type")
"""What the proxy writes itself."""
NEVER_ASKED_FOR = ("audio", "logprobs")
"""A request for these is refused."""


def _plain_or_none(value: Any) -> Any:
    return value if isinstance(value, str) and MODEL.fullmatch(value) else None


def _counts_or_none(value: Any) -> Any:
    if not isinstance(value, dict):
        return None
    return {name: count for name, count in value.items() if _plain_or_none(name) and isinstance(count, int)}


# What the provider's server says of itself. No model wrote it, so it isn't filtered.
_Name = Annotated[str | None, BeforeValidator(_plain_or_none)]
_Word = Annotated[str, Field(pattern=r"^[a-z_/ -]{1,64}$")]
_Counts = Annotated[dict[str, int] | None, BeforeValidator(_counts_or_none)]


class Called(BaseModel):
    """A called function or custom tool, or a piece of one."""

    name: str | None = None
    arguments: str | None = None
    input: str | None = None


class Call(BaseModel):
    """A tool call, or a piece of one."""

    index: int | None = None
    id: str | None = None
    function: Called | None = None
    custom: Called | None = None


class Citation(BaseModel):
    """A web page, and the words of the content that rest on it."""

    start_index: int = 0
    end_index: int = 0
    title: str = ""
    url: str = ""


class Annotation(BaseModel):
    """A note on the content."""

    url_citation: Citation = Citation()


class MessagePart(BaseModel):
    """A message, or what one chunk adds to it."""

    reasoning: str | None = None
    reasoning_content: str | None = None
    content: str | None = None
    refusal: str | None = None
    annotations: list[Annotation] | None = None
    tool_calls: list[Call] | None = None
    function_call: Called | None = None


class Choice(BaseModel):
    """One of a reply's choices."""

    index: int = Field(0, ge=0, lt=MOST_CHOICES)
    message: MessagePart | None = None
    delta: MessagePart | None = None
    finish_reason: str | None = None


class Usage(BaseModel):
    """The tokens that a request used."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Counts = None
    completion_tokens_details: _Counts = None


class ModerationResult(BaseModel):
    """What a moderation model made of one text."""

    type: _Name = None
    model: _Name = None
    flagged: bool | None = None
    categories: dict[_Word, bool | None] | None = None
    category_scores: dict[_Word, Annotated[float, Field(allow_inf_nan=False)]] | None = None
    category_applied_input_types: dict[_Word, list[_Word]] | None = None


class Verdict(BaseModel):
    """The moderation of a prompt or of a reply, or why it failed."""

    type: _Name = None
    model: _Name = None
    results: list[ModerationResult] | None = None
    code: _Name = None
    message: str | None = None


class Moderation(BaseModel):
    """The moderation of both."""

    input: Verdict | None = None
    output: Verdict | None = None


class Reply(BaseModel):
    """An upstream's reply, or one chunk of it."""

    choices: list[Choice]
    model: _Name = None
    service_tier: _Name = None
    system_fingerprint: _Name = None
    usage: Usage | None = None
    moderation: Moderation | None = None
    metadata: dict[str, str] | None = None
    obfuscation: str | None = None
    error: None = None
