"""Messages for the terminal, in which users' text stays text."""

import sys
import unicodedata


def plain(text: object) -> str:
    """Text with control characters written out, so that a column name can't drive the terminal."""
    return "".join(
        character.encode("unicode_escape").decode()
        if character != "\n" and unicodedata.category(character) in ("Cc", "Cf", "Cs")
        else character
        for character in str(text)
    )


def say(text: object = "") -> None:
    print(plain(text), file=sys.stderr)
