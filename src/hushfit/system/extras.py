"""The optional extras: one check for all of them, and the command that adds one."""

import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from hushfit.errors import InputError
from hushfit.option_names import shell_word

EXTRA_OF = {
    "dcap_qvl": "attestation",
    "distributed": "dask",
    "fastapi": "serve",
    "flwr": "federated",
    "httpx": "serve",
    "onnx": "onnx",
    "psycopg": "postgres",
    "pyarrow": "formats",
    "pyreadstat": "formats",
    "sqlglot": "sql",
    "tenseal": "encrypted",
    "torch": "torch",
    "transformers": "transformers",
    "uvicorn": "serve",
    "zstandard": "formats",
}
# A lazily loaded module's `__getattr__`, `__dir__` and `__all__`.
LazyNames = tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]


def require(purpose: str, *modules: str, otherwise: str = "", extra: str = "") -> None:
    """Raises `InputError` unless these modules are installed. It imports none of them.

    `extra` is the one to name, where several have the modules.
    """
    if extras := list(dict.fromkeys(extra or EXTRA_OF[module] for module in modules if find_spec(module) is None)):
        names = " and ".join(f"hushfit[{extra}]" for extra in extras)
        raise InputError(
            f"{purpose} needs {names}. To add that, run:\n  {install_command(*extras)}\n{otherwise}".strip()
        )


def needing_torch(lazy: LazyNames, *names: str, also: Sequence[str] = ()) -> LazyNames:
    """A module's lazy names, of which these need torch, and `also` other modules.

    Without those they are unlisted, so that `help` still works.
    """
    modules = ["torch", *also]
    load, _, listed = lazy
    listed = [name for name in listed if name not in names or all(map(find_spec, modules))]

    def load_or_refuse(name: str) -> Any:
        if name in names:
            require(f"`{name}`", *modules)
        return load(name)

    return load_or_refuse, listed.copy, listed


def install_command(*extras: str) -> str:
    """The shell command that installs these extras into this very Python, from any folder.

    It names the extras' own packages, so that no index is ever asked for a project called hushfit.
    """
    from importlib.metadata import requires  # It is slow to import.

    markers = {f'extra == "{extra}"' for extra in extras}
    listed = (requirement.partition(";") for requirement in requires("hushfit") or ())
    packages = dict.fromkeys(package.strip() for package, _, marker in listed if marker.strip() in markers)
    by_uv = ["uv", "pip", "install", "--python", sys.executable]  # uv leaves pip out.
    installer = [sys.executable, "-m", "pip", "install"] if find_spec("pip") else by_uv
    return " ".join(map(shell_word, [*installer, *packages]))
