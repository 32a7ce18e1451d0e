"""The CPU time that the chat proxy adds to a turn, with names and without, as a conversation grows.

A turn is a message of about 300 bytes and a reply of about 600, streamed in pieces of four characters. "Next turn" is a
conversation whose history the server has seen, and "first sight" is one that it hasn't, as after a restart.
"""

import json
import random
import time

from hushfit.redact import OutputFilter
from hushfit.serving.chat.masking import ChatMasker
from hushfit.serving.chat.policy import ChatPolicy
from hushfit.serving.chat.prompts import Chat
from hushfit.serving.chat.replies import ReplyFilter
from hushfit.serving.settings import Settings

PEOPLE = ["Ann Lee", "Marta Kowalska", "Tunde Okafor", "Priya Raman", "Lars Nyberg", "Chloe Martin"]
SENTENCES = [
    "Could you draft a short note about the {n} parcels that were delayed last week?",
    "The warehouse in Rotterdam expects to clear the backlog within {n} days.",
    "I would keep the tone friendly, and offer a discount of {n} per cent on the next order.",
    "Please copy {person} at desk{n}@example.org, who looks after the account.",
    "If nothing arrives by Friday, {person} will ring 415-555-01{n} and arrange a refund.",
    "It also helps to list the {n} items, so that nobody has to look them up again.",
]


def conversation(turns, seed):
    draw = random.Random(seed)

    def text(count):
        chosen = draw.choices(SENTENCES, k=count)
        return " ".join(each.format(n=draw.randrange(10, 100), person=draw.choice(PEOPLE)) for each in chosen)

    roles = [("user", 4), ("assistant", 8)] * turns
    return [{"role": role, "content": text(count)} for role, count in roles[:-1]]


def timed(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return result, 1000 * (time.process_time() - start)


def main():
    policy = ChatPolicy.of(Settings(chat_upstream="unused"))
    print("names  turns      kB  first sight ms  next turn ms  reply ms")
    for names in (False, True):
        masker = ChatMasker(policy, names)

        def mask(messages, caller, masker=masker):
            chat = Chat(json.dumps({"model": "m", "stream": True, "messages": messages}).encode())
            return chat, masker.mask(chat, caller)

        def reply(chat, masked, text, masker=masker):
            replies = ReplyFilter(OutputFilter(redactor=masker.redactor), policy, chat, masked, "id")
            for start in range(0, len(text), 4):
                replies.chunk(json.dumps({"choices": [{"delta": {"content": text[start : start + 4]}}]}).encode())
            replies.last_chunk()

        mask(conversation(2, seed=0), "warming up")
        for turns in (2, 10, 50):
            messages = conversation(turns + 1, seed=turns)
            _, first = timed(mask, messages[:-2], str(turns))
            (chat, masked), following = timed(mask, messages, str(turns))
            _, replying = timed(reply, chat, masked, json.loads(masked.body)["messages"][-2]["content"])
            size = len(masked.body) / 1000
            print(f"{names!s:5}  {turns:5}  {size:6.1f}  {first:14.0f}  {following:12.0f}  {replying:8.0f}")


if __name__ == "__main__":
    main()
