import sys

import pytest

from hushfit.errors import InputError
from hushfit.redact.names import EnglishNames


def found(detector, text, label="PERSON"):
    """The longest stretches that have this label."""
    hidden = {at for span in detector(text) if span.label == label for at in range(span.start, span.end)}
    return [part for part in "".join(c if at in hidden else "|" for at, c in enumerate(text)).split("|") if part]


@pytest.mark.parametrize(
    ("text", "people"),
    [
        ("Ask Dr. Okonkwo-Reyes or Sean O'Brien.", ["Okonkwo-Reyes", "Sean O'Brien"]),
        ("We met Thessaly R. Vandermolen there.", ["Thessaly R. Vandermolen"]),
        ("JONES, SARAH K  DOB: 1950", ["JONES, SARAH K"]),
        ("Mr Parkinson's wife saw Mary's score.", ["Parkinson", "Mary"]),
        ("hi, this is john smith from accounting", ["john smith"]),
        ("PLEASE CALL MARIA GONZALEZ ABOUT THE INVOICE", ["MARIA GONZALEZ"]),
        ("请联系Laura Whitcombe确认", ["Laura Whitcombe"]),
    ],
)
def test_english_people_are_whole_words_in_any_case(english, text, people):
    assert found(english, text) == people


def test_english_places_and_organisations(english):
    text = "She left Siemens and moved to Lisbon."
    assert (found(english, text, "ORGANISATION"), found(english, text, "PLACE")) == (["Siemens"], ["Lisbon"])


@pytest.mark.parametrize(
    "text", ["Addison's disease, on Atorvastatin.", "Foley catheter placed in ICU.", "HbA1c 7.2, parcel SF123456789."]
)
def test_clinical_terms_and_codes_survive(english, text):
    assert english(text) == []


def test_abbreviations_survive(english):
    assert english("The API returned JSON, so please validate it ASAP.") == []


def test_a_passage_longer_than_the_model_reads_is_covered_to_its_end(english):
    text = ("the report was late and " * 40 + "Laura Whitcombe signed it, and ") * 3
    assert found(english, text) == ["Laura Whitcombe"] * 3


def test_text_without_latin_letters_needs_no_model(tmp_path):
    assert EnglishNames(str(tmp_path))("今天下雨，12345") == []


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="`names=False`"):
        EnglishNames(str(tmp_path)).load()


def test_pickled_weights_are_refused(tmp_path):
    transformers = pytest.importorskip("transformers")
    import torch

    config = transformers.BertConfig(
        vocab_size=8, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, id2label={0: "O", 1: "B-PER"}
    )
    model = transformers.BertForTokenClassification(config)
    model.save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")
    EnglishNames(str(tmp_path)).load()

    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        EnglishNames(str(tmp_path)).load()


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"\[transformers\]"):
        EnglishNames().load()
