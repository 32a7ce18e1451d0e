"""The frozen weights under an adapter: recognising them, and finding those that nobody could load again."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from hushfit.runs.torch_files.manifest import Fingerprint
from hushfit.runs.torch_files.tensors import first_names, is_pretrained
from hushfit.system.paths import expanded
from hushfit.training.states import on_cpu

_FLOATS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
_BLOCK = 1 << 20
_HEAD = 16
# More than this isn't a new head or the like, but a base that was converted as it was loaded.
_MOST_STRAY_BYTES = 1 << 28


def fingerprint(tensor: Tensor) -> Fingerprint:
    values = on_cpu(tensor)
    own = _type_of(values)
    types = [name for name, each in _FLOATS.items() if each.itemsize <= values.itemsize] if own in _FLOATS else [own]
    return Fingerprint(shape=tuple(values.shape), dtype=own, sha256={name: _digest(values, name) for name in types})


def has_fingerprint(tensor: Tensor, expected: Fingerprint) -> bool:
    """Whether these are the same values. In two floating types, they must be equal once rounded to the coarser."""
    values = on_cpu(tensor)
    types = {_type_of(values), expected.dtype}
    if tuple(values.shape) != expected.shape or (len(types) > 1 and not types <= _FLOATS.keys()):
        return False
    return any(_digest(values, name) == expected.sha256.get(name) for name in types - {"float32"} or types)


def _type_of(values: Tensor) -> str:
    return "float32" if values.dtype == torch.float64 else str(values.dtype).removeprefix("torch.")


def _digest(values: Tensor, dtype: str) -> str:
    digest = hashlib.sha256()
    for block in values.to_dense().flatten().split(_BLOCK) if values.numel() else ():
        digest.update(block.to(_FLOATS.get(dtype, block.dtype)).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def strays(model: nn.Module, frozen: Mapping[str, Tensor]) -> set[str]:
    """The frozen tensors that the base's own files don't hold, such as resized embeddings or a new pooler.

    They were drawn at random or set by hand, so the release must carry them. Without the files on this machine there
    is no telling, and the embeddings are carried in case they were resized.
    """
    bases: list[Any] = [module for module in model.modules() if is_pretrained(module)]
    files = _BaseFiles({file for base in bases for file in _files_of(base.config)})
    missing = {name: value for name, value in frozen.items() if not files.hold(value)}
    embeddings = {id(each) for base in bases for layer in _embeddings(base) for each in layer.parameters()}
    # Transformers unties what it loads with an adapter, so a tied weight needs each of its names. A resized one needs
    # only the first: transformers refuses it, and peft keeps the tie.
    first = first_names(missing)
    missing = {name: value for name, value in missing.items() if first[name] == name or files.have_shape_of(value)}
    others = sum(value.nbytes for value in missing.values() if id(value) not in embeddings)
    if files and others <= _MOST_STRAY_BYTES and not any(getattr(base, "is_quantized", False) for base in bases):
        return set(missing)
    return {name for name, value in missing.items() if id(value) in embeddings}


def _embeddings(base: Any) -> Iterator[nn.Module]:
    for find in (base.get_input_embeddings, base.get_output_embeddings):
        try:
            layer = find()
        except (NotImplementedError, AttributeError):
            continue
        # A vision model answers with its patch projection, which has no rows to add.
        if isinstance(layer, nn.Module) and hasattr(layer, "weight"):
            yield layer


def _files_of(config: Any) -> list[Path]:
    """The weights that a model was loaded from, in its folder or in the Hub's cache. Nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    if not (name := config.name_or_path):
        return []
    folder = expanded(name)
    if not folder.is_dir():
        try:
            cached = try_to_load_from_cache(name, "config.json", revision=getattr(config, "_commit_hash", None))
        except ValueError:
            return []
        if not isinstance(cached, str):
            return []
        folder = Path(cached).parent
    return list(folder.glob("model*.safetensors"))


class _BaseFiles:
    """The tensors in some files. They are looked up by value, since transformers renames many as it loads them."""

    def __init__(self, files: set[Path]) -> None:
        self._by_shape: dict[tuple[int, ...], list[tuple[Tensor, Path, str]]] = defaultdict(list)
        for file in files:
            try:
                with safe_open(file, "pt") as opened:
                    for name in opened.keys():  # noqa: SIM118
                        piece = opened.get_slice(name)
                        shape = tuple(piece.get_shape())
                        first = piece[:1] if shape and shape[0] else opened.get_tensor(name)
                        self._by_shape[shape].append((first.flatten()[:_HEAD].clone(), file, name))
            except (OSError, SafetensorError):
                continue

    def __bool__(self) -> bool:
        return bool(self._by_shape)

    def have_shape_of(self, tensor: Tensor) -> bool:
        return tuple(tensor.shape) in self._by_shape

    def hold(self, tensor: Tensor) -> bool:
        if not (candidates := self._by_shape.get(tuple(tensor.shape))):
            return False
        values = on_cpu(tensor).to_dense()
        for head, file, name in candidates:
            if head.to(values.dtype).equal(values.flatten()[: len(head)]):
                with safe_open(file, "pt") as opened:
                    if opened.get_tensor(name).to(values.dtype).equal(values):
                        return True
        return False
