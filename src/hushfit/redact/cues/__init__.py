"""Cues: the words that announce a personal detail, in prose or as the name of a field."""

from hushfit.redact.cues.fields import label_of_field
from hushfit.redact.cues.values import cued_spans

__all__ = ["cued_spans", "label_of_field"]
