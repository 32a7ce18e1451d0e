"""Text columns: masking a text by the schema's policy, and finding the schema's words in what is left.

A phone and a table's reader both use this, so they agree. A text's results depend on that text alone.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hushfit.table_model.description import Described, DescribedMasking

if TYPE_CHECKING:
    from hushfit.redact.redactor import Redactor

# Chinese, Japanese and Thai put no spaces between words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_LETTER = re.compile(rf"[^\W_{_UNSPACED}]")


@lru_cache(maxsize=32)
def redactor_for(masking: DescribedMasking | None, words: tuple[str, ...] = (), *, names: bool = True) -> "Redactor":
    """A phone's own redactor, with a policy's patterns added. Raises `InputError` for a bad pattern."""
    from hushfit.redact.portable import portable_redactor  # Its patterns are slow to compile.

    return portable_redactor(names, masking.patterns if masking else None, words)


def redactor_of(schema: Described, name: str) -> "Redactor":
    """The redactor of a text column, which doesn't guess that one of the column's words is a name."""
    return redactor_for(schema.masking, tuple(schema.words.get(name, ())))


def masked(texts: Sequence[str], name: str, schema: Described) -> list[str]:
    """A text column's values, masked. Its name cues them, as `email` or `full_name` would."""
    # A call for each text, so that no guarantee rests on the redactor's keeping apart the texts of one batch.
    done = {text: redactor_of(schema, name).redact_many([text], name)[0].text for text in set(texts) if text}
    return [done.get(text, text) for text in texts]


def mentions(texts: Sequence[str], name: str, schema: Described) -> dict[str, NDArray[np.bool_]]:
    """For each word of a text column, whether each stored text has it, once it is masked again."""
    if not any(texts):  # Loading the redactor takes time unless a record has done so, which a blank trial would show.
        return {word: np.zeros(len(texts), dtype=bool) for word in schema.words[name]}
    from hushfit.redact.redactor import LABELS
    from hushfit.redact.rules import Selection

    policy = Selection(None, (), (*LABELS, *(schema.masking.patterns if schema.masking else ())))
    folded = [_folded(policy.without_placeholders(text)) for text in masked(texts, name, schema)]
    plain = {word: _folded(word) for word in schema.words[name]}
    # Once for words that fold alike, or a task could list one letter in a thousand ways and time the search for it.
    found = {word: [_has(text, word) for text in folded] for word in set(plain.values())}
    return {word: np.array(found[plain[word]], dtype=bool) for word in plain}


def raw_mentions(texts: Sequence[str], name: str, schema: Described) -> dict[str, NDArray[np.bool_]]:
    """`mentions` for texts as they were written, which a phone masks before storing and again before reading."""
    return mentions(masked(texts, name, schema), name, schema)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _has(text: str, word: str) -> bool:
    """Whether the word is anywhere that no letter or digit continues it. A pattern for each word is slow to compile."""
    start = text.find(word) if word else -1
    while start >= 0:
        end = start + len(word)
        joins_before = start > 0 and _LETTER.match(text, start - 1) and _LETTER.match(word)
        joins_after = _LETTER.match(text, end) and _LETTER.match(word[-1:])
        if not (joins_before or joins_after):
            return True
        start = text.find(word, start + 1)
    return False
