"""Exporting a table model as one ONNX file, for prediction where neither Hushfit nor torch is installed."""

import os
from pathlib import Path

from hushfit.data.mapping.new_rows import words_hint
from hushfit.runs.folder import backdate
from hushfit.runs.revocation import check_not_revoked
from hushfit.runs.run import Run, load_table_run
from hushfit.system.extras import require
from hushfit.system.files import check_new_file, create_file
from hushfit.system.paths import expanded
from hushfit.system.terminal import say

Where = str | os.PathLike[str]


def export(run: Run | Where, out: Where, *, identity: Where | None = None) -> Path:
    """Writes a table model, with its encoder, to one ONNX file that predicts without Hushfit.

    Args:
        run: A `Run`, or the path of a run's folder or of a sealed run.
        out: The new file.
        identity: The age identity or SSH key that opens a sealed run. By default, your own.

    Returns:
        The file's path.

    Raises:
        InputError: The `onnx` extra is missing, the run isn't a table's, or `out` exists.
        PolicyError: The saved run is revoked.
        VerificationError: Its files were changed, or it failed its audit.

    Guarantee:
        The file is computed from the release alone, so the run's (ε, δ) covers it and nothing is spent.

    Example:
        >>> path = hushfit.export("runs/a", "readmitted.onnx")
    """
    require("Exporting", "onnx")
    from hushfit.tabular.onnx.model import to_onnx

    path = expanded(out)
    check_new_file(path)
    loaded = run if isinstance(run, Run) else load_table_run(run, identity=identity)
    if loaded is run:
        check_not_revoked(loaded.label.run)
    metadata = {name: str(getattr(loaded.label, name)) for name in ("run", "epsilon", "delta", "unit")}
    create_file(path, to_onnx(loaded.model, metadata).SerializeToString())
    if hint := words_hint(loaded.schema.features):
        say(f"An ONNX file can't mask or search text. {hint}")
    backdate(path, loaded.label.started)
    return path
