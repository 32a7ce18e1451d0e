"""The training records, arranged for the filter."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hushfit.errors import InputError
from hushfit.redact.output.embedding import DEFAULT_MODEL, MeanPooling
from hushfit.redact.output.index_file import read_index, write_index
from hushfit.redact.output.letters import letters
from hushfit.redact.output.meaning import Embedder, Meanings, comparable, unit_vectors
from hushfit.redact.output.sentences import sentences
from hushfit.redact.output.verbatim import LEAST, MOST_LEAST, RECORD_END, SHORTEST_RECORD, Passages, is_least_length
from hushfit.system.age_keys import Source
from hushfit.system.paths import expanded

# Its vector is stored, because another model's vectors would match nothing and raise no error.
_PROBE = "this sentence tells one model from another. 这句话用来区分模型。"


@dataclass(frozen=True, eq=False)
class RecordIndex:
    """The training records that an `OutputFilter` compares answers with. `build` and `load` make one.

    It never changes, and threads may share it.

    Guarantee:
        None: it holds training text, so guard it like the data.

    Example:
        >>> index = hushfit.redact.RecordIndex.build(["She was admitted after a fall from her horse"], meaning=False)
        >>> index.save("notes.index")
        >>> index = hushfit.redact.RecordIndex.load("notes.index")
    """

    passages: Passages
    meanings: Meanings | None

    @classmethod
    def build(
        cls,
        texts: Iterable[str],
        meaning: bool = True,
        model: Source | Embedder = DEFAULT_MODEL,
        *,
        least: int = LEAST,
        public: Iterable[str] = (),
    ) -> Self:
        """Indexes the training records.

        Args:
            texts: One text for each record.
            meaning: Whether to catch paraphrases too, which needs a sentence model.
            model: That model: a name on the Hugging Face hub, a folder, or a function from sentences to their vectors.
            least: The shortest passage to block, in Latin letters, of which a Han character is worth three.
            public: Passages to leave out, such as a standard footer.

        Returns:
            The index.

        Raises:
            InputError: The texts aren't strings or are all too short, `least` is out of range, or the model can't be
                loaded.
        """
        if not is_least_length(least):
            raise InputError(f"The least length is a whole number of letters from {SHORTEST_RECORD} to {MOST_LEAST}.")
        records = _distinct(texts, "records")
        open_passages = _distinct(public, "public passages")
        joined = b"".join(letters(record) + RECORD_END for record in records)
        for passage in sorted(map(letters, open_passages), key=len, reverse=True):
            if len(passage) < least:  # Cutting out a common word would break records into pieces too short to match.
                raise InputError(f"A public passage needs {least} letters or more. Leave out the shorter ones.")
            joined = joined.replace(passage, RECORD_END)
        if all(len(record) < SHORTEST_RECORD for record in joined.split(RECORD_END)):
            raise InputError(f"No record has {SHORTEST_RECORD} letters or more. Check that these are the texts.")
        return cls(Passages(joined, least), _meanings(records, open_passages, model) if meaning else None)

    def save(self, path: Source, *, recipients: Iterable[Source] = ()) -> None:
        """Writes the index for its owner alone, encrypted to this user's key.

        Args:
            path: A new file.
            recipients: Further age recipients who may open it, written out or in files.

        Raises:
            InputError: The file exists or can't be written, or a recipient is invalid.
            PolicyError: The path lies in a release folder.
        """
        settings: dict[str, Any] = {"least": self.passages.least}
        arrays: dict[str, Any] = {"letters": np.frombuffer(self.passages.joined, np.uint8)}
        if self.meanings is not None:
            settings["model"] = self.meanings.model
            arrays |= {"vectors": np.ascontiguousarray(self.meanings.vectors), "probe": self.meanings.probe}
        write_index(path, settings, arrays, recipients)

    @classmethod
    def load(cls, path: Source, *, model: Source | Embedder | None = None, identity: Source | None = None) -> Self:
        """Opens a saved index.

        Args:
            path: Its file.
            model: Its sentence model, if it was built with a function or its model has moved.
            identity: The age identity or SSH key that opens it. By default, your own.

        Returns:
            The index.

        Raises:
            InputError: The file can't be decrypted or isn't an index, or the model isn't the one that built it.
        """
        settings, arrays = read_index(path, identity)
        passages = Passages(arrays["letters"].tobytes(), settings["least"])
        if "vectors" not in arrays:
            return cls(passages, None)
        if (model := settings["model"] if model is None else model) is None:
            raise InputError(f"{path} was built with your own sentence model. Pass it to RecordIndex.load as `model`.")
        embed, name = _embedder(model)
        probe = unit_vectors(embed, [_PROBE])[0]
        if probe.shape != arrays["probe"].shape or np.linalg.norm(probe - arrays["probe"]) > 0.05:
            raise InputError(f"{path} was built with another sentence model. Give that one, or build the index again.")
        return cls(passages, Meanings(arrays["vectors"], probe, embed, name))


def _distinct(texts: Iterable[str], what: str) -> list[str]:
    if isinstance(texts, Iterable) and not isinstance(texts, str) and not hasattr(texts, "columns"):
        listed = list(texts)
        if all(isinstance(text, str) for text in listed):
            return list(dict.fromkeys(listed))
    raise InputError(f"Give the {what} as a list of strings, with no missing values. Of a table, give one column.")


def _embedder(model: Source | Embedder) -> tuple[Embedder, str | None]:
    if callable(model):
        return model, None
    folder = expanded(model)
    name = os.fspath(folder.resolve() if folder.is_dir() else model)
    return MeanPooling(name), name


def _meanings(records: list[str], public: list[str], model: Source | Embedder) -> Meanings:
    embed, name = _embedder(model)
    private, harmless = (
        set(comparable(each for text in texts for each in sentences(text))) for texts in (records, public)
    )
    # Sentences of like length share a batch, which saves padding.
    vectors = unit_vectors(embed, [_PROBE, *sorted(private - harmless, key=lambda each: (len(each), each))])
    return Meanings(vectors[1:], vectors[0], embed, name)
