"""Masking tables by a reviewed policy. It lowers risk, carries no ε, and makes nothing anonymous."""

from hushfit.redact.masking.actions import Masker
from hushfit.redact.masking.policy import Policy, Rule

__all__ = ["Masker", "Policy", "Rule"]
