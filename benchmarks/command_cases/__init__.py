"""The cases of commands.py. These modules import no large library, since a child's peak memory counts its parent's."""

from command_cases import devices, federations, governance, partners, tables, text  # noqa: F401
from command_cases.bench import CASES

__all__ = ["CASES"]
