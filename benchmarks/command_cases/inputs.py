"""Invented inputs. `python inputs.py RECIPE NUMBER...` writes one recipe's files into the current folder."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import hushfit

TOWNS = [f"{start}{end}" for start in ("Ash", "Brook", "Elm", "Fair", "Oak") for end in ("by", "ford", "ham", "ton")]
WORDS = "the boiler meter was read again after a leak and our engineer will visit to check why heating stopped"


def _households(rows, seed=0, first=0):
    """An energy supplier's customers, and whether each left."""
    random = np.random.default_rng([seed, rows])
    ids = (np.arange(first, first + rows) * 7919 + 104_729) % 10**9
    usage, calls, years = random.lognormal(8, 0.5, rows), random.poisson(1.2, rows), random.gamma(2, 3, rows)
    tariff = random.choice(["fixed", "variable", "night", "prepaid"], rows, p=[0.45, 0.3, 0.15, 0.1])
    risk = 0.5 * calls - 0.15 * years + 0.8 * (tariff == "variable") + (np.log(usage) - 8) - 1
    return pl.DataFrame(
        {
            "account": [f"A{number:09}" for number in ids],
            "email": [f"home{number:x}@example.org" for number in ids],
            "joined": random.integers(12_000, 20_000, rows).astype("datetime64[D]"),
            "town": random.choice(TOWNS, rows),
            "tariff": tariff,
            "usage": usage.round(1),
            "calls": calls,
            "years": years.round(1),
            "rooms": pl.Series(random.integers(0, 12, rows)).replace(0, None),
            "debt": (random.exponential(90, rows) * (random.random(rows) < 0.3)).round(2),
            "meter": random.choice(["smart", "dial"], rows),
            "left": np.where(risk + random.logistic(size=rows) > 0, "yes", "no"),
        }
    )


def _plain(*arguments):
    return _households(*arguments).drop("account", "email")


def households(rows):
    (table := _households(rows)).write_csv("households.csv")
    Path("ids.txt").write_text("\n".join(table["account"].head(20)))


def plain(rows):
    _plain(rows).write_csv("plain.csv")


def later(rows):
    (table := _plain(rows, 1)).write_csv("later.csv")
    table.write_parquet("later.parquet")


def trained():
    """A run, with its table and its home."""
    _plain(20_000, 2).write_csv("trained.csv")
    hushfit.train("trained.csv", "left", out="run", audit=False)


def wide(columns):
    random = np.random.default_rng(columns)
    values = random.normal(size=(columns, 5000))
    cells = [
        row.round(2) if number % 3 else np.array(TOWNS)[(row * 2).astype(int)] for number, row in enumerate(values)
    ]
    outcome = np.where(values[1] + values[2] + random.logistic(size=5000) > 0, "yes", "no")
    pl.DataFrame({f"reading {n}": each for n, each in enumerate(cells)} | {"left": outcome}).write_csv("wide.csv")


def budgets(count):
    """A ledger of charged tables of 1,000 to 20,000 rows. Half have the households' columns, and other people."""
    from hushfit.io.table import read_table
    from hushfit.ledger import ChargeRequest, Ledger, fingerprint

    random = np.random.default_rng(count)
    with Ledger.open() as ledger:
        for number in range(count):
            rows = int(1000 * 20 ** random.random())
            sizes = (2 * 500_000 ** (random.random(random.integers(4, 25)) ** 2)).astype(int)
            if unit := "account" if number % 2 else None:
                table = _households(rows, number, 10**6 + 20_000 * number)
            else:
                table = pl.DataFrame({f"item {random.integers(10**6)}": random.integers(n, size=rows) for n in sizes})
            people = fingerprint(read_table(table), unit)
            request = ChargeRequest(1, None, unit or "row", f"other-{number}", people, "stats", str(number), {}, True)
            ledger.charge(request, ledger.quote(request).allowance)


def notes(count):
    random = np.random.default_rng(count)

    def note(number):
        before, after = (" ".join(random.choice(WORDS.split(), 14)) for _ in range(2))
        detail = [f"home{number}@example.org", f"415-555-01{number % 100:02}", "the office"][number % 3]
        return f"{before.capitalize()}, so contact {detail}. {after.capitalize()}."

    texts = [note(number) for number in range(count)]
    pl.DataFrame({"note": texts, "visits": random.poisson(2, count)}).write_csv("notes.csv")
    Path("notes.txt").write_text("\n".join(texts))
    Path("answers.txt").write_text("\n".join(note(n) if n % 10 else texts[n] for n in range(count // 10)))


def sites(rows):
    for seed, site in enumerate(("north", "south", "west"), 3):
        _plain(rows, seed).write_csv(f"{site}.csv")


def members(rows):
    """Two lists that share half of their people."""
    for number, owner in enumerate(("north", "south")):
        _households(rows, number, number * rows // 2).select("email", ("debt", "usage")[number]).write_csv(
            f"{owner}.csv"
        )


def halves(rows):
    table = _households(rows)
    table.select("account", "tariff", "calls", "left").write_csv("north.csv")
    table.select("account", "usage", "years", "debt", "rooms").reverse().write_csv("south.csv")


def network(rows):
    from safetensors.numpy import save_file

    random = np.random.default_rng(rows)
    shapes = {"0.weight": (16, 8), "0.bias": (16,), "2.weight": (2, 16), "2.bias": (2,)}
    save_file({name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}, "net.safetensors")
    pl.DataFrame(random.uniform(-4, 4, (rows, 8)).round(2), [f"x_{n}" for n in "abcdefgh"]).write_csv("rows.csv")


def evidence():
    from hushfit.enclave.attestation.simulated import MEASUREMENT, SimulatedAttester

    Path("evidence.bin").write_bytes(SimulatedAttester().attest(bytes(64)).document)
    Path("measurement").write_text(MEASUREMENT.hex())


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
