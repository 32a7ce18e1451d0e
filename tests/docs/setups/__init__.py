"""What each page takes for granted: the reader's files and names, and the other parties.

A page's set-up is the function with its name, in lower case and with `_` for `-`. A page that needs none has none.
"""

import sys
from pathlib import Path

from docs.pages import PAGES
from docs.setups import evidence, ledger, networks, parties, runs, servers, tables, text
from docs.walk import Walk


def main():
    page, scratch, cache = sys.argv[1:]
    names = {name.lower().replace("-", "_"): name for name in PAGES}
    setups = {
        names[name]: function  # A KeyError here is a set-up whose page is gone.
        for module in (evidence, ledger, networks, parties, runs, servers, tables, text)
        for name, function in vars(module).items()
        if getattr(function, "__module__", None) == module.__name__ and not name.startswith("_")
    }
    with Walk(page, Path(scratch), Path(cache)) as walk:
        if page in setups:
            setups[page](walk)
        walk.finish()
