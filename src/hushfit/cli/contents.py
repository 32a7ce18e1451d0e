"""The list of commands in `hushfit --help`, by what they are for."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "The main job": ("train", "predict", "budget"),
    "Before training": ("advise", "inspect", "curve", "calculate", "stats"),
    "Evidence": ("audit", "report", "verify", "key", "seal", "unseal"),
    "After training": ("evaluate", "thresholds", "explain", "fake", "export", "serve", "api-key"),
    "Life cycle": ("recipient", "revoke", "erase", "inventory"),
    "Personal details": ("redact", "mask", "index", "filter"),
    "With other organisations": ("federate", "psi", "vertical", "encrypted", "enclave", "attest"),
}


class Contents(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), self.commands[name].get_short_help_str(200)) for name in names])
