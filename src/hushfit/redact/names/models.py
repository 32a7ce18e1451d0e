"""Loads a token-classification model from a folder or from Hugging Face. Code and pickles in it are never run."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hushfit.errors import InputError
from hushfit.system.extras import require

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_WEIGHTS = "model.safetensors"
_FILES = ["config.json", _WEIGHTS, "vocab.txt", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"]
_WORD_PIECES = (None, "BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer", "DistilBertTokenizerFast")
_TRIAL = "Yesterday Maria Lopez and her brother John flew from London to Paris, where she works for Microsoft."


class Model(NamedTuple):
    """A tokenizer, the labels, and a function from windows of pieces to each piece's probability of each label."""

    tokenizer: "Tokenizer"
    labels: list[str]
    read: Callable[[Sequence[Sequence[int]]], list[np.ndarray]]
    longest: int


def load_model(name: str) -> Model:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Given a model without safetensors, transformers would ask the hub to convert it.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    require("Finding English names", "transformers", "torch", otherwise="Or pass --no-names.")
    try:
        with _quiet_downloads():
            model = _packed(_folder(name)) or _by_transformers(name)
    except Exception as error:  # The hub, the config and the weights each raise their own kinds.
        raise InputError(
            f"The names model {name!r} can't be loaded ({type(error).__name__}). Name a token-classification "
            "model with safetensors weights, or a folder that holds one, or pass --no-names."
        ) from error
    model.tokenizer.no_truncation()
    model.tokenizer.no_padding()
    return model


def _folder(name: str) -> Path:
    """Where the model's files are. The hub isn't asked about a model that was downloaded before."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    for file in (_WEIGHTS, f"{_WEIGHTS}.index.json"):
        if isinstance(weights := try_to_load_from_cache(name, file), str):
            return Path(weights).parent
    return Path(snapshot_download(name, allow_patterns=_FILES))


def _packed(folder: Path) -> Model | None:
    """A plain BERT or DistilBERT. It goes without transformers, whose import takes longer than all the rest."""
    from safetensors.torch import load_file

    from hushfit.redact.names.encoder import fastest_encoder, is_supported

    config = _settings(folder / "config.json")
    if not (is_supported(config) and (folder / _WEIGHTS).is_file() and (tokenizer := _word_pieces(folder, config))):
        return None
    with suppress(KeyError):  # Older files name their tensors otherwise, and transformers knows how.
        labels = [config["id2label"][str(index)] for index in range(len(config["id2label"]))]
        longest = config["max_position_embeddings"]
        encoder = fastest_encoder(config, load_file(folder / _WEIGHTS), tokenizer.encode(_TRIAL).ids[:longest])
        return Model(tokenizer, labels, encoder, longest)
    return None


def _word_pieces(folder: Path, config: dict[str, Any]) -> "Tokenizer | None":
    """BERT's own tokenizer, or None if the model has another or has added to it."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    # Only this file says whether the model reads capitals.
    if not (folder / "tokenizer_config.json").is_file():
        return None
    settings = config | _settings(folder / "tokenizer_config.json")
    if settings.get("tokenizer_class") not in _WORD_PIECES or _settings(folder / "added_tokens.json"):
        return None
    if saved := _settings(folder / "tokenizer.json"):
        vocabulary = saved["model"]["vocab"]
        if saved["model"].get("type") != "WordPiece" or not all(added["special"] for added in saved["added_tokens"]):
            return None
    elif (folder / "vocab.txt").is_file():
        vocabulary = models.WordPiece.read_file(str(folder / "vocab.txt"))
    else:
        return None
    if not {"[UNK]", "[CLS]", "[SEP]"} <= vocabulary.keys():
        return None
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"]))
    return tokenizer


def _settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _by_transformers(name: str) -> Model:
    """Any other architecture, in floats and a window at a time."""
    import torch
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    with _quiet_transformers():
        model = AutoModelForTokenClassification.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, add_prefix_space=True)
    model.eval()

    def read(windows: Sequence[Sequence[int]]) -> list[np.ndarray]:
        with torch.inference_mode():
            return [model(input_ids=torch.tensor([window])).logits[0].float().softmax(-1).numpy() for window in windows]

    labels = [model.config.id2label[index] for index in range(len(model.config.id2label))]
    # RoBERTa's first two positions are reserved.
    return Model(tokenizer.backend_tokenizer, labels, read, getattr(model.config, "max_position_embeddings", 512) - 2)


@contextmanager
def _quiet_downloads() -> Iterator[None]:
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    shown = not are_progress_bars_disabled()
    if shown:
        disable_progress_bars()
    try:
        yield
    finally:
        if shown:
            enable_progress_bars()


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
