"""Installs the last commit as a user would, in new environments outside the checkout. `make installs` runs it.

Only torch is pinned, since the other builds are gigabytes. The rest is the newest that pyproject.toml allows, which is
what users get and `make test` never sees.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

import pytest
import zstandard

from hushfit.device.app.modules import files_needed_by

from support.clinic import clinic
from support.devices import make_task

ROOT = Path(__file__).resolve().parents[2]

MOST_BYTES = 1.2e9
QUERY = "sqlite:///rows.db --query 'SELECT * FROM stays WHERE age > 30' --unit row"
TDX = (
    "tdx_quote --kind tdx --at 1750415547 --collateral tdx_quote_collateral.json --measurement "
    "91eb2b44d141d4ece09f0c75c2c53d247a3c68edd7fafe8a3520c942a604a407de03ae6dc5f87f27428b2538873118b7"
)

# For each extra: a command that needs it, and what it then says. They run beside a finished run.
NEEDS = {
    "attestation": (
        "attest verify rows.csv --kind tdx --measurement " + "0" * 96 + " --collateral empty.json",
        "Error",
    ),
    "dask": ("evaluate run rows.csv --scheduler tls://127.0.0.1:8786", "needs certificates"),
    "device": ("device serve no-such-task", "no-such-task"),
    "encrypted": ("encrypted publish run --out offer", "offer"),
    "federated": ("federate hub no-such-folder", "no-such-folder"),
    "formats": ("inspect rows.dta", "readmitted"),
    "onnx": ("export run --out model.onnx", "model.onnx"),
    "postgres": ("budget list", "connect"),
    "serve": ("serve no-such-run", "is not a run"),
    "sql": (f"stats {QUERY} count --epsilon 0.1", "95%"),
    "torch": ("-c 'import hushfit; print(hushfit.Training)'", "Training"),
    "transformers": ("redact note.txt", "[PERSON"),
}
# For each extra, the job that it is for, which must succeed with that extra alone. The programs are in jobs/.
JOBS = {
    "attestation": [f"attest verify {TDX}"],
    "dask": ["cluster.py"],
    "device": ["device.py", "verify on-devices", "report on-devices"],
    "encrypted": [
        "encrypted keys offer --secret mine.secret --public mine.keys",
        "encrypted encrypt mine.secret few.csv --out request",
        "encrypted evaluate run mine.keys request --out reply",
        "encrypted decrypt mine.secret request reply",
    ],
    "federated": ["federated.py", "verify across-sites"],
    "formats": [f"inspect rows.{ending}" for ending in ("dta", "arrows", "csv.zst")],
    "onnx": ["export run --out again.onnx"],
    "postgres": ["stats rows.csv count --epsilon 0.1", "budget list"],
    "serve": ["serve.py"],
    "sql": [f"inspect {QUERY.removesuffix(' --unit row')}"],
    "torch": ["pytorch.py", "verify network"],
    "transformers": ["hugging_face.py", "verify tuned"],
}


class Environment:
    def __init__(self, folder, work):
        self.folder, self.work, self.python = folder, work, folder / "bin" / "python"

    def copy(self, folder):
        """Linked, not copied: pip replaces files and never edits one."""
        shutil.copytree(self.folder, folder, symlinks=True, copy_function=os.link)
        return Environment(folder, self.work)

    def run(self, *words, check=True, **variables):
        variables = {**os.environ, "HUSHFIT_HOME": str(self.work / "home"), "PYTHONPATH": "", **variables}
        variables["PIP_CONSTRAINT"] = str(self.work / "torch.txt")
        options = {"capture_output": True, "text": True, "timeout": 1200}
        done = subprocess.run(words, cwd=self.work, env=variables, check=False, **options)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def pip(self, *words):
        return self.run(self.python, "-m", "pip", *words)

    def hushfit(self, line, **options):
        """Runs a command of Hushfit's, or after `-c` a program, or a file of jobs/."""
        if line.endswith(".py"):
            return self.run(self.python, Path(__file__).with_name("jobs") / line, **options)
        program = [] if line.startswith("-c ") else ["-m", "hushfit"]
        return self.run(self.python, *program, *shlex.split(line), **options)

    def has(self, package):
        return any(self.folder.glob(f"lib/*/site-packages/{package}"))


def _write_tables(table, work):
    table.write_csv(work / "rows.csv")
    table.head(5).write_csv(work / "few.csv")
    table.write_ipc_stream(work / "rows.arrows")
    table.to_pandas().to_stata(work / "rows.dta", write_index=False)
    (work / "rows.csv.zst").write_bytes(zstandard.compress((work / "rows.csv").read_bytes()))
    with contextlib.closing(sqlite3.connect(work / "rows.db")) as database:
        table.to_pandas().to_sql("stays", database, index=False)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder, work = tmp_path_factory.mktemp("base"), tmp_path_factory.mktemp("work")
    venv.create(folder, with_pip=True, symlinks=True)
    environment = Environment(folder, work)
    (work / "torch.txt").write_text(f"torch=={version('torch').split('+')[0]}")
    environment.run("git", "clone", "--quiet", ROOT, "clone")
    environment.pip("wheel", "--no-deps", "--wheel-dir", "dist", "./clone")
    shutil.rmtree(work / "clone")
    environment.pip("install", *work.glob("dist/*.whl"))
    _write_tables(clinic()[0], work)
    (work / "note.txt").write_text("Margaret Wilson was discharged on Monday.")
    (work / "empty.json").write_text("{}")
    environment.run(folder / "bin" / "hushfit", "train", "rows.csv", "--target", "readmitted", "--out", "run")
    return environment


def test_the_base_install_is_small(base):
    assert base.has("numpy") and not base.has("torch")
    assert sum(path.lstat().st_blocks * 512 for path in base.folder.rglob("*")) <= MOST_BYTES


def test_the_base_install_of_a_wheel_does_the_main_job(base):
    assert "epsilon_lower_bound" in json.loads((base.work / "run" / "internal" / "audit.json").read_text())
    assert len(base.hushfit("predict run rows.csv").stdout.splitlines()) == 4001
    assert json.loads(base.hushfit("budget list --json").stdout)[0]["spent_epsilon"] >= 1
    for line in ("verify run", "report run", "explain run", "evaluate run rows.csv", "mask --help", "advise --help"):
        base.hushfit(line)


def test_the_wheel_writes_the_same_phone_app_as_the_checkout(base):
    (base.work / "task.json").write_bytes(make_task().to_json())
    base.hushfit("device serve task.json --out site")
    static = ROOT / "src" / "hushfit" / "device" / "app" / "static"
    assert all((base.work / "site" / path.relative_to(static)).exists() for path in static.rglob("*"))
    listing = "import hushfit.device.app.modules as m; print(*m.files_needed_by('hushfit.device.app.bridge'))"
    assert base.run(base.python, "-c", listing).stdout.split() == list(files_needed_by("hushfit.device.app.bridge"))


def test_an_install_from_a_git_url_does_the_main_job(base, tmp_path):
    environment = base.copy(tmp_path / "venv")
    environment.pip("uninstall", "--yes", "hushfit")
    environment.pip("install", f"git+{ROOT.as_uri()}")
    environment.hushfit("train rows.csv --target readmitted --out from-git")
    assert "epsilon_lower_bound" in json.loads((base.work / "from-git" / "internal" / "audit.json").read_text())
    assert (base.work / "from-git" / "internal" / "report.html").is_file()


@pytest.mark.parametrize("extra", NEEDS)
def test_an_extra_is_asked_for_installs_alone_and_does_its_job(base, extra, tmp_path, request):
    environment, (line, expected) = base.copy(tmp_path / "venv"), NEEDS[extra]
    ledger = {"HUSHFIT_LEDGER": f"postgresql:///absent?host={tmp_path}"} if extra == "postgres" else {}
    refused = environment.hushfit(line, check=False, **ledger)
    assert refused.returncode == (1 if line.startswith("-c ") else 2) and f"hushfit[{extra}]" in refused.stderr

    command = next(line for line in refused.stderr.splitlines() if "pip install" in line)
    environment.run(*shlex.split(command), PIP_COMPILE="0")  # Compiling all of torch takes longer than the test.
    environment.pip("check")
    (wheel,) = base.work.glob("dist/*.whl")
    environment.pip("install", f"{wheel}[{extra}]", "--no-index", "--no-compile")  # That command left nothing out.
    assert environment.has("torch") == (extra in ("torch", "transformers"))
    done = environment.hushfit(line, check=False, **ledger)
    assert done.returncode in (0, 2, 4) and "hushfit[" not in done.stderr
    assert expected in done.stdout + done.stderr
    if extra == "postgres":
        ledger = {"HUSHFIT_LEDGER": request.getfixturevalue("server").url("postgres")}
    if extra == "attestation":
        shutil.copytree(request.getfixturevalue("shared_data") / "attestation" / "tdx", base.work, dirs_exist_ok=True)
    for job in JOBS[extra]:
        environment.hushfit(job, **ledger)


def test_every_extra_is_tried():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras) - {"dev"} == set(NEEDS) == set(JOBS)
    (listed,) = re.findall(r'pip install "\.\[(.*)\]"', (ROOT / "README.md").read_text())
    assert set(listed.split(",")) == set(NEEDS)
