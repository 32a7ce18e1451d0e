"""The packed encoder against transformers' own forward pass."""

import json
import os
import string
import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from hushfit.redact.names import encoder, int8  # noqa: E402
from hushfit.redact.names.models import load_model  # noqa: E402
from hushfit.redact.names.tagger import PERSON, Tagger  # noqa: E402

PIECES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *string.ascii_letters,
    *(f"##{c}" for c in string.ascii_letters),
]
needs_int8 = pytest.mark.skipif(int8.exact_levels() is None, reason="This processor has no quick integer products.")


def saved(folder, kind="bert", lower=False, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.1}
    inner = {"hidden_dim" if kind == "distilbert" else "intermediate_size": 72}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(PIECES), id2label={0: "O", 1: "B-PER", 2: "B-LOC"}, **sizes, **inner, **settings
    )
    model = transformers.AutoModelForTokenClassification.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Gains of one and biases of zero would hide mistakes in folding them.
                parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    (folder / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lower}))
    return model


def windows(count):
    rng = np.random.default_rng(0)
    return [rng.integers(len(PIECES), size=length).tolist() for length in rng.integers(3, 40, count)]


def error(model, read):
    some = windows(12)
    with torch.no_grad():
        expected = [model(input_ids=torch.tensor([window])).logits[0].softmax(-1).numpy() for window in some]
    return np.abs(np.concatenate(read(some)) - np.concatenate(expected)).max()


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_another_processor_gets_the_model_in_floats(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "SVE256")
    model = saved(tmp_path, kind)
    read = load_model(str(tmp_path)).read
    assert read.levels is None
    assert error(model, read) < 1e-5


@needs_int8
@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_integers_are_close_to_floats(tmp_path, kind):
    model = saved(tmp_path, kind)
    read = load_model(str(tmp_path)).read
    assert read.levels
    assert error(model, read) < 0.02


@needs_int8
def test_a_model_that_integers_would_spoil_stays_in_floats(tmp_path):
    model = saved(tmp_path)
    with torch.no_grad():
        # A unit that is never active, with weights so large that all the others round to zero.
        for layer in model.bert.encoder.layer:
            layer.intermediate.dense.bias[0] = -1e4
            layer.output.dense.weight[:, 0] = 1e4
    model.save_pretrained(tmp_path)
    assert error(model, load_model(str(tmp_path)).read) < 1e-5


@needs_int8
def test_products_are_exact_without_vnni():
    code = """
import torch
from hushfit.redact.names.int8 import Int8Linear, exact_levels
torch.manual_seed(0)
x, weight = torch.randn(32, 768).sign(), torch.randn(64, 768).sign()
found = Int8Linear(weight, torch.zeros(64), False, levels=exact_levels())(x)
assert (found - x @ weight.T).abs().max() < 0.01
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("integers", [pytest.param(True, marks=needs_int8), False])
def test_a_window_gets_the_same_bits_in_any_batch(tmp_path, monkeypatch, request, threads, integers):
    if not integers:
        monkeypatch.setattr(encoder, "exact_levels", lambda: None)
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    saved(tmp_path)
    read = load_model(str(tmp_path)).read
    some = windows(40)
    for window, together in zip(some, read(some), strict=True):
        np.testing.assert_array_equal(read([window])[0], together)


@pytest.mark.parametrize(("kind", "settings"), [("electra", {}), ("bert", {"hidden_act": "relu"})])
def test_other_architectures_run_through_transformers(tmp_path, kind, settings):
    model = saved(tmp_path, kind, **settings)
    assert error(model, load_model(str(tmp_path)).read) < 1e-5


@pytest.mark.parametrize("lower", [False, True])
def test_words_are_cut_as_transformers_cuts_them(tmp_path, lower):
    saved(tmp_path, lower=lower)
    text = "Zoë O'Neil met 李 in Köln."
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(text)["input_ids"]
    assert load_model(str(tmp_path)).tokenizer.encode(text).ids == expected


def test_each_word_of_a_long_sentence_gets_its_own_first_piece(tmp_path):
    saved(tmp_path, max_position_embeddings=32)
    tagger = Tagger(str(tmp_path))
    tagger._read = lambda windows: [np.eye(3)[[int(PIECES[piece] == "Q") for piece in window]] for window in windows]
    words = tuple(np.random.default_rng(0).choice(["Quade", "a", "aQ", "\x00", "\ud800"], 300).tolist())
    assert tagger.many([words])[words][:, PERSON].tolist() == [word == "Quade" for word in words]
