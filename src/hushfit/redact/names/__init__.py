"""Names of people, places and organisations, found by models."""

from hushfit.redact.names.chinese import ChineseNames
from hushfit.redact.names.english import EnglishNames

__all__ = ["ChineseNames", "EnglishNames"]
