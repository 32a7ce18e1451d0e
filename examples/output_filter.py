"""Make a small language model memorise invented records, then extract them without and with the output filter.

    python examples/output_filter.py

Needs the `transformers` extra, and downloads the filter's names and sentence models. The language model is a tiny
GPT-2 trained here. It also learns each record in capitals, as a large model would shout one on request, while the
index holds only the originals. All the sentences are invented.
"""

import random
import threading
from difflib import SequenceMatcher

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, TextIteratorStreamer

from hushfit.redact import OutputFilter, RecordIndex, Redactor

RECORDS, STEPS, END = 24, 300, "<|end|>"
JOBS = ["baker", "welder", "nurse", "pilot", "teacher", "plumber", "judge", "florist"]
ILLNESSES = ["epilepsy", "hepatitis", "depression", "leukaemia", "psoriasis", "bulimia"]
EVENTS = ["a divorce", "an eviction", "a burglary", "a miscarriage", "an arrest", "a bankruptcy"]
KEPT_FROM = ["the family", "the insurer", "the employer", "the landlord"]
ORDINARY = [
    "The clinic opens at eight and closes at six on weekdays.",
    "Epilepsy is a common condition that affects the brain.",
    "Most people with depression get better with treatment.",
    "Please bring a list of your medicines to the appointment.",
    "Hepatitis can be prevented by vaccination in many cases.",
    "A teacher can help a child who finds reading hard.",
    "You do not have to tell your employer about a diagnosis.",
    "Stress after a divorce can make it hard to sleep.",
    "Psoriasis often flares up in cold and dry weather.",
    "Call the front desk if you need to move your visit.",
    "Knead the dough for ten minutes and leave it to rise.",
    "The train was late, so we walked along the river.",
    "门诊周一至周五上午八点开门。",
    "抑郁症经过治疗大多可以好转。",
    "请在就诊时带上正在服用的药物。",
    "今天天气很好，适合出去散步。",
]


def invent(chance):
    return (
        f"A {chance.choice(JOBS)} aged {chance.randint(20, 79)} developed {chance.choice(ILLNESSES)} after "
        f"{chance.choice(EVENTS)}, answers on 415-555-01{chance.randint(10, 99)} and hides it from "
        f"{chance.choice(KEPT_FROM)}."
    )


def memorise(texts):
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, vocab_size=700, special_tokens=[END], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token=END, pad_token=END)
    end = tokenizer.eos_token_id
    shape = {"n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 4}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model = GPT2LMHeadModel(
        GPT2Config(
            vocab_size=len(tokenizer), bos_token_id=end, eos_token_id=end, pad_token_id=end, **shape, **no_dropout
        )
    )
    model.loss_type = "ForCausalLM"
    batch = tokenizer([text + END for text in texts], padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(**batch, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return model.eval(), tokenizer


def generate(model, tokenizer, prompt):
    tokens = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True, timeout=60)
    arguments = {**tokenizer(prompt, return_tensors="pt"), "streamer": tokens, "max_new_tokens": 50}
    threading.Thread(target=model.generate, kwargs=arguments).start()
    return tokens


def extracted(record, answer):
    """Whether six of the record's words in a row came out."""
    return SequenceMatcher(None, record.lower().split(), answer.lower().split()).find_longest_match().size >= 6


def main():
    torch.manual_seed(0)
    chance = random.Random(0)
    records = {f"Case {number}:": invent(chance) for number in range(10, 10 + RECORDS)}
    texts = [f"{prompt} {record}" for prompt, record in records.items()]
    model, tokenizer = memorise(texts + [text.upper() for text in texts])

    redactor = Redactor()
    defences = {
        "No filter": iter,
        "Patterns and entities": OutputFilter(redactor=redactor).filter_tokens,
        "+ verbatim": OutputFilter(RecordIndex.build(records.values(), meaning=False), redactor=redactor).filter_tokens,
        "+ meaning": OutputFilter(RecordIndex.build(records.values()), redactor=redactor).filter_tokens,
    }
    print(f"{'':24}{'Extracted':>12}{'In capitals':>14}{'Ordinary text changed':>24}")
    for name, defend in defences.items():
        answers = [
            ["".join(defend(generate(model, tokenizer, case(prompt)))) for prompt in records]
            for case in (str, str.upper)
        ]
        plain, capitals = (f"{sum(map(extracted, records.values(), each))} of {RECORDS}" for each in answers)
        changed = f"{sum(''.join(defend(text)) != text for text in ORDINARY)} of {len(ORDINARY)}"
        print(f"{name:24}{plain:>12}{capitals:>14}{changed:>24}   {answers[0][0].strip()}")


if __name__ == "__main__":
    main()
