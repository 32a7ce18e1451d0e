"""Fails when the `openai` package gains a field that the proxy neither passes, masks nor refuses by name."""

import collections.abc
import types
import typing

import pydantic
import pytest
import typing_extensions
from openai.types.chat import ChatCompletion, ChatCompletionChunk, completion_create_params

from hushfit.serving.chat import reply_fields
from hushfit.serving.chat.fields import REQUEST, ByKey, Leaf, Refused, Required, Withheld
from hushfit.serving.chat.prompts import WORD


def members(hint):
    """What a type may be, without its unions, lists and annotations."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType, list, collections.abc.Iterable):
        return [member for argument in arguments for member in members(argument)]
    return members(arguments[0]) if origin in (typing.Annotated, typing.Required) else [hint]


def alternatives(rule):
    if isinstance(rule, Required | Withheld):
        return alternatives(rule.rule)
    return [each for part in rule for each in alternatives(part)] if isinstance(rule, list | tuple) else [rule]


def unhandled(hint, rule, path):
    rules = alternatives(rule)
    if any(isinstance(each, Refused) for each in rules):
        return
    for member in members(hint):
        if typing.get_origin(member) is typing.Literal and Leaf.WORD in rules:
            yield from (f"{path}={word}" for word in typing.get_args(member) if not WORD.fullmatch(word))
        if not typing_extensions.is_typeddict(member):
            continue
        fields = typing.get_type_hints(member)
        known = next((each for each in rules if isinstance(each, dict | ByKey)), {})
        if isinstance(known, ByKey):
            [word] = typing.get_args(members(fields.pop(known.key))[0])
            known = known.rules.get(word)
        if known is None:
            yield f"{path}:{word}"
        elif not isinstance(known, Refused):
            for name, inner in fields.items():
                yield from unhandled(inner, known[name], f"{path}.{name}") if name in known else [f"{path}.{name}"]


def unread(theirs, ours, path):
    models = [each for each in members(ours) if isinstance(each, type) and issubclass(each, pydantic.BaseModel)]
    for member in members(theirs):
        if not (isinstance(member, type) and issubclass(member, pydantic.BaseModel)):
            continue
        for name, field in member.model_fields.items():
            if models and name in models[0].model_fields:
                yield from unread(field.annotation, models[0].model_fields[name].annotation, f"{path}.{name}")
            elif not models and path.endswith("_details"):  # Any count passes.
                assert set(members(field.annotation)) == {int, type(None)}
            elif name not in (*reply_fields.OUR_OWN, *reply_fields.NEVER_ASKED_FOR):
                yield f"{path}.{name}"


def test_every_field_of_a_request_has_a_rule():
    request = completion_create_params.CompletionCreateParamsStreaming
    assert list(unhandled(request, REQUEST, "")) == []
    fewer = REQUEST | {"messages": [ByKey("role", {})], "stream_options": {}}
    assert {".messages:tool", ".stream_options.include_usage"} <= set(unhandled(request, fewer, ""))


@pytest.mark.parametrize("reply", [ChatCompletion, ChatCompletionChunk])
def test_every_field_of_a_reply_is_read(reply):
    assert list(unread(reply, reply_fields.Reply, "")) == []
    assert ".choices" in unread(reply, reply_fields.Usage, "")
    assert all(isinstance(REQUEST[name], Refused) for name in reply_fields.NEVER_ASKED_FOR)
