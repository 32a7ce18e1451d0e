"""What the operator chooses to hide, and where it may be put back."""

from dataclasses import dataclass

from hushfit.errors import InputError
from hushfit.redact.redactor import LABELS
from hushfit.redact.rules_file import read_rules
from hushfit.serving.settings import Settings

# Most questions name a place or a firm, and can't be answered without it. A street address has its own label.
NOT_BY_DEFAULT = ("PLACE", "ORGANISATION")
ROLES = ("system", "user", "assistant", "tool")


@dataclass(frozen=True)
class ChatPolicy:
    """The labels that are hidden, the operator's own rules, and whose values come back in which tools."""

    labels: frozenset[str]
    patterns: dict[str, str]
    allow: list[str]
    restore_from: frozenset[str]
    restore_in: frozenset[str]
    passed: frozenset[str]

    @classmethod
    def of(cls, settings: Settings) -> "ChatPolicy":
        patterns, allow = read_rules(settings.chat_rules) if settings.chat_rules else ({}, [])
        default = {label for label in LABELS if label not in NOT_BY_DEFAULT}
        groups = {"DEFAULT": default, "ALL": set(LABELS)} | {label.upper(): {label} for label in (*LABELS, *patterns)}
        chosen = [word.upper() for word in _words(settings.chat_labels)] or ["DEFAULT"]
        if unknown := [word for word in chosen if word not in groups]:
            raise InputError(f"--chat-labels has no {', '.join(unknown)}. Choose from {', '.join(groups)}.")
        roles = set(_words(settings.restore_from) or ROLES)
        if roles != {"none"} and not roles <= set(ROLES):
            raise InputError(f"--restore-from takes any of {', '.join(ROLES)}, or none alone.")
        return cls(
            labels=frozenset(patterns).union(*(groups[word] for word in chosen)),
            patterns=patterns,
            allow=[*allow, *(settings.chat_allow or ())],
            restore_from=frozenset(roles),
            restore_in=frozenset(_words(settings.restore_in_tool)),
            passed=frozenset(_words(settings.chat_pass)),
        )

    def restores(self, role: str, label: str) -> bool:
        """Whether a value that this role wrote may come back.

        A credential in the instructions or in a tool's call or result is the application's, and not the reader's.
        """
        return role in self.restore_from and (label != "SECRET" or role in ("user", "assistant"))


def _words(options: list[str] | None) -> list[str]:
    return [word for option in options or () for word in option.replace(",", " ").split()]
