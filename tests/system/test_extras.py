import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from hushfit.errors import InputError
from hushfit.system.extras import EXTRA_OF, require

ROOT = Path(__file__).parents[2]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("module", EXTRA_OF)
def test_the_command_installs_what_the_extra_declares(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError) as refusal:
        require("This", module)
    python, *words = shlex.split(str(refusal.value).splitlines()[1])
    assert (python, words[:3]) == (sys.executable, ["-m", "pip", "install"])
    assert set(map(Requirement, words[3:])) == set(map(Requirement, DECLARED[EXTRA_OF[module]]))


def test_two_missing_extras_take_one_command_even_without_pip(monkeypatch):
    for module in ("fastapi", "tenseal", "pip"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"\n  uv pip install --python .*'tenseal.*'fastapi"):
        require("This", "fastapi", "tenseal")


def test_every_extra_goes_through_the_one_check():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    named = re.findall(r'require\(.*extra="(\w+)"', source)  # Those whose modules another extra has too
    assert {*EXTRA_OF.values(), *named} == set(DECLARED) - {"dev"}
    assert "pip install" not in source
