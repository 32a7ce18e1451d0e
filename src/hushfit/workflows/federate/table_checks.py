"""A refusal that only a simulation can make before the charge, since only its operator holds all the rows."""

import math

from hushfit.errors import InputError
from hushfit.federated import heavy_keys
from hushfit.io.cells import count_shapes, guess_format
from hushfit.privacy.gdp import Allowance
from hushfit.tables.preparation import label_allowance, open_weight
from hushfit.tables.questions import MISSING, Keys
from hushfit.workflows.federate.table_survey import FederatedSurvey
from hushfit.workflows.table_job import TableJob


def check_classes_show(job: TableJob, whole: Allowance, noise_factor: float) -> None:
    """A class is harder to find through a sum, whose noise is `noise_factor` times that of one table."""
    declared, overhead = job.declared, FederatedSurvey.overhead
    assert declared.task is not None
    column = declared.column(declared.task.target)
    kind = column.kind or guess_format(count_shapes(job.table.cells[column.name]), separator=job.table.separator).kind
    if kind == "number" or column.categories is not None or declared.task.positive is not None:
        return
    # The least that the profile gives the classes. Small tables get just that.
    gain = overhead * open_weight(declared) / open_weight(declared, overhead)
    deviation = noise_factor / (label_allowance(declared, len(job.units), whole).mu * math.sqrt(gain))
    counts = Keys(column=column.name, spelt=True).exact(job.holding(b""))
    if sum(heavy_keys.stands_out(key, count / deviation) for key, count in counts.items() if key != MISSING) < 2:
        raise InputError(
            f"The classes of {column.name!r} are too small, or their names too long, to be found under the sites' "
            "noise. Name one with --positive, list them in a --schema, or raise --epsilon. Nothing was charged."
        )
