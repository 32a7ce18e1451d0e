"""What a phone runs needs only NumPy and pure Python, and gives the same results as with every package."""

import json
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hushfit.device.tables import records_of
from hushfit.table_model.plain import model_to_bytes

from support.phone_probe import probe
from support.phone_records import cells, model_for

ROOT = Path(__file__).parents[2]
CONTRACTS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["importlinter"]["contracts"]
PORTABLE = next(each["source_modules"] for each in CONTRACTS if "phone" in each["name"])
BLOCKING = """
import importlib, json, sys

allowed = {"hushfit", "lazy_loader", "numpy", "phonenumbers", "support", *sys.stdlib_module_names}

class Blocking:
    @staticmethod
    def find_spec(name, path, target=None):
        package = name.partition(".")[0]
        if package in allowed or package.startswith("_sysconfigdata"):
            return next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)

finders = sys.meta_path[:]
sys.meta_path[:] = [Blocking]
"""


def on_a_phone(code, given=None):
    command = [sys.executable, "-c", BLOCKING + code]
    return subprocess.run(command, input=json.dumps(given), capture_output=True, text=True, cwd=ROOT / "tests")


def test_other_packages_are_really_blocked():
    assert "No module named 'polars'" in on_a_phone("import hushfit.table_model.cells").stderr


def test_every_portable_module_imports():
    folders = {name: [ROOT.joinpath("src", *name.split("."))] for name in PORTABLE}
    inside = [module.name for name, folder in folders.items() for module in pkgutil.iter_modules(folder, f"{name}.")]
    done = on_a_phone("for name in json.load(sys.stdin): importlib.import_module(name)", PORTABLE + inside)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_results_are_the_same_without_the_other_packages():
    model = model_for("multiclass")
    table = cells()
    records = [each | {"note": note} for each, note in zip(records_of(table, model.schema), table["note"], strict=True)]
    given = [model_to_bytes(model).decode(), records]
    done = on_a_phone("from support.phone_probe import probe\nprint(json.dumps(probe(*json.load(sys.stdin))))", given)
    assert done.stderr == ""
    bare, full = json.loads(done.stdout), probe(*given)
    # Each margin is over seven standard errors.
    assert bare.pop("noise") == [
        pytest.approx(0, abs=0.05),
        pytest.approx(3, abs=0.04),
        pytest.approx(0.0455, abs=0.004),
    ]
    assert bare == {name: full[name] for name in bare}
    assert "今天和[PERSON]去医院，有点咳嗽，电话[PHONE]" in bare["masked"]
