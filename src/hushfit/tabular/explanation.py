"""A model's effects in words: as a document, as lines for a terminal and as a page."""

import calendar
import datetime
import math
from typing import Any

import numpy as np

from hushfit.runs.report.pages import render
from hushfit.table_model.encoding import Term
from hushfit.table_model.explanation import ColumnEffect, Explainer, JointEffect
from hushfit.table_model.explanation_noise import NoiseBand
from hushfit.table_model.reasons import score_units
from hushfit.table_model.schema import Task
from hushfit.tabular.heat_map import heat_map

FORMAT = 1
CAUTION = (
    "The noise band is approximate. Effects describe the model and aren't causes: "
    "changing a value needn't change what happens."
)
_LEVELS_IN_A_TERMINAL = 8
_MOST_PAIRS = 12
_PAIRS_ALWAYS_DRAWN = 4  # After these, a picture of what could be noise would only distract.
_JOINT_NOISE = 0.6  # Of its columns' noise together. On invented tables, idle pairs reached about 0.4.
_OUTPUTS_DRAWN = 3
_SCALES = {
    "binary": "log-odds",
    "multiclass": "log-odds against the mean class",
    "regression": "the target's units",
    "count": "the logarithm of the rate",
    "amount": "the logarithm of the expected amount",
    "survival": "the logarithm of the hazard",
}
_RATIOS = {"count": "rate ratio", "amount": "ratio of expected amounts", "survival": "hazard ratio"}


def document(task: Task, explainer: Explainer, effects: list[ColumnEffect], bands: list[NoiseBand]) -> dict[str, Any]:
    """A model's effects as a document. Columns that stand out from the noise come first, then the stronger ones.

    A column stands out if its own effect does, or that of a pair or a triple which it is in.
    """
    origin, unit = score_units(task)
    names = [effect.terms[0].column.name for effect in effects]
    noises = {name: band.strength for name, band in zip(names, bands, strict=True)}
    pairs = [_joint(pair, noises, unit) | _grid(pair, task) for pair in explainer.pairs()[:_MOST_PAIRS]]
    triples = [_joint(triple, noises, unit) for triple in explainer.triples()]
    clear = {term["column"] for joint in (*pairs, *triples) if not joint["could_be_noise"] for term in joint["terms"]}
    monotone = dict.fromkeys(task.increasing, "increasing") | dict.fromkeys(task.decreasing, "decreasing")
    columns: list[dict[str, Any]] = [
        {
            "name": name,
            "strength": unit * effect.strength,
            "noise": unit * band.strength,
            "could_be_noise": effect.strength <= band.strength and name not in clear,
            "acts_jointly": name in clear,
            "monotone": monotone.get(name),
            "levels": _levels(effect, band, task),
        }
        for name, effect, band in zip(names, effects, bands, strict=True)
    ]
    return {
        "format": FORMAT,
        "target": task.target,
        "outputs": list(task.classes[-task.outputs :]) if task.classes else [task.event or task.target],
        "scale": _SCALES[task.kind],
        "ratio": _RATIOS.get(task.kind),
        "typical_score": (origin + unit * explainer.typical).tolist(),
        "columns": sorted(columns, key=lambda column: (column["could_be_noise"], -column["strength"])),
        "pairs": pairs,
        "triples": triples,
        "caution": CAUTION,
    }


def terminal_lines(found: dict[str, Any]) -> list[str]:
    if not found["columns"]:
        return ["The model uses no column, so it predicts the same for everyone."]
    outputs = "" if found["outputs"] == [found["target"]] else f", for {', '.join(map(repr, found['outputs']))}"
    lines = [f"Effects on {found['target']!r}, in {found['scale']}{outputs}."]
    if found["ratio"]:
        lines.append(f"Beside each is the {found['ratio']}, against a typical row.")
    for column in found["columns"]:
        marks = "".join(f", {mark}" for mark in _marks(column))
        lines += [
            "",
            f"{column['name']!r}: strength {column['strength']:.3g}, noise up to {column['noise']:.2g}{marks}",
        ]
        levels = column["levels"]
        weighty = sorted(levels, key=lambda level: -level["share"] * sum(each**2 for each in level["effects"]))
        for level in sorted(weighty[:_LEVELS_IN_A_TERMINAL], key=levels.index):
            figures = "".join(f"{effect:+11.3g}" for effect in level["effects"])
            ratio = f"  ×{level['ratio']:<6.3g}" if found["ratio"] else ""
            lines.append(f"{figures}{ratio} {'~' if level['could_be_noise'] else ' '} {level['name']!r}")
        if len(levels) > _LEVELS_IN_A_TERMINAL:
            lines.append(f"    and {len(levels) - _LEVELS_IN_A_TERMINAL} more, which --out draws")
    for key, title in (
        ("pairs", "The strongest pairs. --out draws the first few, and all that stand out:"),
        ("triples", "Triples:"),
    ):
        if found[key]:
            lines += ["", title]
        for joint in found[key]:
            names = " × ".join(repr(term["name"]) for term in joint["terms"])
            lines.append(f"{joint['strength']:11.3g} {'~' if joint['could_be_noise'] else ' '} {names}")
    return [*lines, "", f"~ marks what noise could account for. {CAUTION}"]


def page(found: dict[str, Any]) -> str:
    """The effects as a page. Its bars are HTML, so that names in any script are drawn in the reader's own fonts."""
    levels = [level for column in found["columns"] for level in column["levels"]]
    reach = max((abs(size) for level in levels for size in (*level["effects"], level["noise"])), default=0)
    pictures = [
        (pair, found["outputs"][output], heat_map(pair, output, as_ratios=found["ratio"] is not None))
        for rank, pair in enumerate(found["pairs"])
        if rank < _PAIRS_ALWAYS_DRAWN or not pair["could_be_noise"]
        for output in _most_moved(pair)
    ]
    facts = {"found": found, "percent": 50 / (reach or 1), "pictures": pictures, "marks": _marks}
    return render("explanation.html.j2", __package__, **facts)


def _marks(column: dict[str, Any]) -> list[str]:
    marks = {
        "could be noise": column["could_be_noise"],
        "also acts with other columns": column["acts_jointly"],
        f"trained to be {column['monotone']}": column["monotone"],
    }
    return [mark for mark, holds in marks.items() if holds]


def _most_moved(pair: dict[str, Any]) -> list[int]:
    """The few outputs that a pair moves most, in their own order."""
    first, second = ([level["share"] for level in term["levels"]] for term in pair["terms"])
    moved = np.einsum("i,j,ijk->k", first, second, np.square(pair["effects"]))
    return sorted(np.argsort(-moved)[:_OUTPUTS_DRAWN].tolist())


def _levels(effect: ColumnEffect, band: NoiseBand, task: Task) -> list[dict[str, Any]]:
    _, unit = score_units(task)
    return [
        {
            "part": term.part,
            **level,
            "effects": (unit * sizes[index]).tolist(),
            "ratio": float(np.exp(sizes[index, 0].clip(max=700))) if task.has_log_link else None,
            "noise": float(unit * noises[index]),
            "could_be_noise": bool(abs(sizes[index]).max() <= noises[index]),
        }
        for term, sizes, noises in zip(effect.terms, effect.by_level, band.by_level, strict=True)
        for index, level in _listed(term).items()
    ]


def _joint(joint: JointEffect, noises: dict[str, float], unit: float) -> dict[str, Any]:
    """A pair or a triple. Its noise is guessed from that of its columns."""
    noise = _JOINT_NOISE * math.hypot(*(noises[term.column.name] for term in joint.terms))
    return {
        "terms": [_named(term) for term in joint.terms],
        "strength": unit * joint.strength,
        "noise": unit * noise,
        "could_be_noise": joint.strength <= noise,
    }


def _grid(pair: JointEffect, task: Task) -> dict[str, Any]:
    """A pair's terms with their levels, and its effects by first level, second level and output."""
    _, unit = score_units(task)
    listed = [_listed(term) for term in pair.terms]
    terms = [
        _named(term) | {"ordered": term.ordered, "levels": list(levels.values())}
        for term, levels in zip(pair.terms, listed, strict=True)
    ]
    return {"terms": terms, "effects": (unit * pair.by_levels[np.ix_(*map(list, listed))]).tolist()}


def _named(term: Term) -> dict[str, Any]:
    name = term.column.name
    return {"name": name if term.part == "value" else f"{name} ({term.part})", "column": name, "part": term.part}


def _listed(term: Term) -> dict[int, dict[str, Any]]:
    """The name and the share of each level that occurs, by its index."""
    # A date's weekday and month have no name for a missing cell, so that it is listed once.
    levels = enumerate(zip(level_names(term), term.shares, strict=False))
    return {index: {"name": name, "share": float(share)} for index, (name, share) in levels if share > 0}


def level_names(term: Term) -> list[str]:
    column = term.column
    if term.part != "value":
        return list(calendar.day_name) if term.part == "weekday" else list(calendar.month_name)[1:]
    if column.categories is not None:
        return [*column.categories, "(other)", "(missing)"]
    if column.kind == "date":
        names = [(datetime.date(1970, 1, 1) + datetime.timedelta(day)).isoformat() for day in column.bins or ()]
    else:
        names = [f"{knot:.10g}" for knot in column.bins or ()]
    return [*names, "(missing)"]
