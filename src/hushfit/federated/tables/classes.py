"""Keeping a charge from buying no model, when the sites' noise hides the target's classes.

A simulation refuses before the charge, since its operator holds all the rows. A real site can't: its refusal would tell
the coordinator of its rows. So a real run pauses once the noisy classes are known, and goes on with a class named.
"""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Literal

import polars as pl

from hushfit.data.headers import loose_name
from hushfit.errors import InputError
from hushfit.federated.aggregation import heavy_keys
from hushfit.federated.jobs.stating import class_name
from hushfit.federated.session import Session
from hushfit.federated.tables.backend import FederatedBackend
from hushfit.federated.tables.batches import Pending
from hushfit.federated.tables.messages import LONGEST_NAME, MOST_SPELLINGS, OwnClass
from hushfit.federated.tables.target_check import OWN_CLASS_SHARE, shows_doubt
from hushfit.federated.tables.yes_no import SameClass, answers_among, class_keys, counted_as, merged, merged_words
from hushfit.io.cells import category_keys, count_shapes, guess_format
from hushfit.option_names import quoted
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.system.wire import Message
from hushfit.table_model.checks import shows_on_public_cells
from hushfit.table_model.profile.columns import Profiler
from hushfit.table_model.profile.outcome import label_weight
from hushfit.table_model.profile.preparation import label_cost, open_weight
from hushfit.table_model.queries.definitions import MISSING, KeyCounts, Query, Spellings
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.schema import Schema, Task
from hushfit.table_model.vocabulary import answers_of, events_of
from hushfit.tabular.training.job import TableJob
from hushfit.tabular.training.spec import TaskSpec

_CLEAR_FORMAT = 7.5  # In deviations: a site's threshold, and three more.


class OnePairBackend(FederatedBackend):
    """A backend that counts the target's words for yes as one class, and likewise those for no."""

    positive: str | None = None
    _rider: Pending | None = None
    _riders_answer: Noisy | None = None

    def send_along(self, query: OwnClass, cost: PrivacyCost) -> None:
        """Has the next batch take this query too, so that it needs no sum of its own."""
        self._rider = Pending(query, cost, 1)

    def is_doubted(self) -> bool:
        """Whether any site doubts the class that was last sent along. If no batch has gone since, one goes now."""
        if self._rider is not None:
            self._together([])
        assert self._riders_answer is not None
        return shows_doubt(self._riders_answer)

    def _together(self, pending: list[Pending]) -> list[Noisy]:
        rider, self._rider = self._rider, None
        if rider is None:
            return super()._together(pending)
        *answers, self._riders_answer = super()._together([*pending, rider])
        return answers

    def ask(self, query: Query, cost: PrivacyCost) -> Noisy:
        noisy = super().ask(query, cost)
        return merged_words(noisy, self.positive, self.same_class) if isinstance(query, Spellings) else noisy

    def common_keys(self, query: KeyCounts, cost: PrivacyCost) -> dict[str, float]:
        found = super().common_keys(query, cost)
        return merged(counted_as(found, self.same_class), self.positive) if query.spelt else found


class _ClassChoice(Message):
    """The stored state of a `ClassChoice`.

    `first` is the class that the run began with. One that is `confirmed` was given again after a pause. The
    coordinator has been told that sites lack the `doubted` one.
    """

    format: Literal[1] = 1
    first: str | None
    positive: str | None
    state: Literal["given", "open", "confirmed"] = "given"
    doubted: str | None = None
    same_class: SameClass = ()


class ClassChoice:
    """A real run's `--positive` and `--same-class`, which may change while the run is paused for its classes.

    The profile's queries follow from `first`, so after a change they are the same, and the checkpoint answers those
    that were asked. The new class rests on noisy answers only, and the run costs what it would have.
    """

    def __init__(self, session: Session, positive: Any, same_class: Sequence[str] = ()) -> None:
        self._memo = session.coordinator.checkpoint
        positive = None if positive is None else str(positive)
        earlier = self._memo.read("class", _ClassChoice) or _ClassChoice(first=positive, positive=positive)
        if earlier.state != "open" and positive != earlier.positive:
            had = "no --positive" if earlier.positive is None else f"--positive {earlier.positive!r}"
            raise InputError(f"Run {session.terms.run} is unfinished, and had {had}. Repeat that to resume it.")
        if positive is not None and not _keys([class_name(positive)]):
            raise InputError(f"--positive {positive!r} spells a missing value. Name one of the target's classes.")
        self._same_class = _pairs(same_class)
        if earlier.state != "open" and self._same_class != earlier.same_class:
            if not earlier.same_class:
                raise InputError("--same-class is for a run that has paused to ask for it. Leave it out.")
            had = " ".join(f"--same-class {quoted('='.join(pair))}" for pair in earlier.same_class)
            raise InputError(f"Run {session.terms.run} is unfinished, and had {had}. Repeat that to resume it.")
        self.first = earlier.first
        self._positive = positive
        self._doubted = earlier.doubted
        is_repeated = (positive, self._same_class) == (earlier.positive, earlier.same_class)
        self._keep("confirmed" if earlier.state != "given" and is_repeated else "given")

    def applied(self, task_spec: TaskSpec) -> TaskSpec:
        """`task_spec`, which was made with `first`, with the class that is now chosen."""
        assert task_spec.declared.task is not None
        task = task_spec.declared.task.model_copy(update={"positive": self._positive})
        return replace(task_spec, declared=task_spec.declared.model_copy(update={"task": task}))

    def check(self, found: Collection[str]) -> SameClass:
        """Pauses the run unless the classes that stood out of the noise can give the model that was asked for.

        Returns the spellings that count as another from here on, each with that one as the noisy counts have it.
        """
        spelt = dict(zip(class_keys(found), found, strict=True))
        meant = class_keys(name for _, name in self._same_class)
        same_class = tuple(
            (own, spelt.get(key, name)) for (own, name), key in zip(self._same_class, meant, strict=True)
        )
        unknown = [name for _, name in same_class if name not in found]
        found = merged(counted_as(dict.fromkeys(found, 1), () if unknown else same_class), self._positive)
        keys = _keys(found)
        shown = ", ".join([repr(name) for name in found if _keys([name])][:8])
        # With a class named, each site checks its own words instead.
        may_be_two_pairs = self._positive is None and _has_two_beside_yes_and_no(found)
        if unknown:
            fault = f"The target's common classes are {shown}, and not {unknown[0]!r}"
            remedy = "with one of those after the = of each --same-class"
        elif self._positive is None and len(keys) < 2:
            fault = f"The sites' noise hid the target's classes{f', but for {shown}' if keys else ''}"
            remedy = "with --positive CLASS"
        elif self._state == "given" and (two_spellings(found) or may_be_two_pairs):
            fault = f"The target's common classes are {shown}, so the sites seem to spell one class in two ways"
            remedy = (
                "with --same-class for each spare spelling, as in died=dead, or as it is if all are different classes"
            )
        elif self._positive and self._state == "given" and len(keys) >= 2 and not _keys([self._positive]) <= keys:
            fault = f"The target's common classes are {shown}, and not {self._positive!r}"
            remedy = "with another --positive, or as it is if that class is just rare"
            self._doubted = self._positive
        else:
            return same_class
        self._keep("open")
        raise InputError(f"{fault}. The sites are waiting: repeat this command {remedy}. That costs nothing more.")

    def ask_sites(
        self, backend: OnePairBackend, task: Task, privacy_filter: PrivacyFilter, note: Callable[[str], None]
    ) -> Callable[[], None]:
        """Has each site check its own values against the class, which pooled counts can't do. Call it first of all.

        Call what it returns after the profile. That pauses the run once, if a site has doubts. A class that was changed
        in a pause is checked anew, for a second share and with a sum of its own.
        """
        column = task.event or task.target

        def send(positive: str) -> None:
            query = OwnClass(column=column, positive=positive, is_event=task.event is not None)
            backend.send_along(query, privacy_filter.take(OWN_CLASS_SHARE, "class"))

        def settle() -> None:
            if (positive := self._positive) is None:
                return
            if positive != self.first:
                send(positive)
            if not backend.is_doubted():
                return
            fault = (
                f"At some site, {column!r} doesn't seem to have the class {positive!r}, or has it only beside empty "
                "cells, so the model would be wrong for that site's people"
            )
            if self._same_class:
                note(f"Some site doesn't write {positive!r}. Make sure that --same-class covers its word for that.")
                return
            if self._doubted == positive:
                note(f"{fault}. The run goes on, as you confirmed.")
                return
            self._doubted = positive
            self._keep(self._state)
            raise InputError(
                f"{fault}. Its operator has been told what to map. Give the run up with --abandon, and have that site "
                "join with a --mapping. Only if its operator says that the values are right, as when the class is just "
                "rare there, repeat this command as it is. That costs nothing more."
            )

        if self.first is not None:
            send(self.first)
        return settle

    def _keep(self, state: Literal["given", "open", "confirmed"]) -> None:
        self._state = state
        choice = _ClassChoice(
            first=self.first, positive=self._positive, state=state, doubted=self._doubted, same_class=self._same_class
        )
        self._memo.write("class", choice)


def _keys(names: Collection[str]) -> set[str]:
    return set(filter(None, class_keys(names)))


def _pairs(same_class: Sequence[str]) -> SameClass:
    """What `--same-class` says, in a fixed order."""
    pairs = sorted({(own.strip(), meant.strip()) for own, _, meant in (each.rpartition("=") for each in same_class)})
    own, meant = (class_keys(pair[side] for pair in pairs) for side in (0, 1))
    fits = len(pairs) <= MOST_SPELLINGS and all(len(each) <= LONGEST_NAME for each in same_class)
    if not (fits and all(own) and all(meant) and len(set(own)) == len(own) and set(own).isdisjoint(meant)):
        raise InputError(
            "--same-class takes a spelling and the class that it means, as in died=dead. Name each spelling once, and "
            "never on both sides."
        )
    return tuple(pairs)


def _has_two_beside_yes_and_no(classes: Collection[str]) -> bool:
    """Whether there are enough other classes to be some site's own words for that pair."""
    answers = len(answers_among(classes))
    return answers > 1 and len(_keys(classes)) - answers > 1


def two_spellings(classes: Collection[str]) -> tuple[str, str] | None:
    """Two of a target's classes that most likely are one, once the words for yes and no have been `merged`."""
    names = {key: name for name, key in zip(classes, class_keys(classes), strict=True) if key}
    words = pl.Series(list(names), dtype=pl.String)
    answers, events = (dict(zip(names, each, strict=True)) for each in (answers_of(words), events_of(words, None)))
    alike = []
    for one, other in itertools.combinations(sorted(names, key=len), 2):
        is_word = not (one[-1].isdigit() or other[-1].isdigit())
        if answers[one] == answers[other] or (is_word and loose_name(one) == loose_name(other)):
            return names[one], names[other]
        # One such pair may be two classes, as `yes` and `died` are. With two, there are two vocabularies.
        if events[one] == events[other] or (is_word and len(one) == 1 and other.startswith(one)):
            alike.append((one, other))
    for first, second in itertools.combinations(alike, 2):
        if {*first}.isdisjoint(second) and events[first[0]] != events[second[0]]:
            return names[first[0]], names[first[1]]
    numbered = [name for key, name in names.items() if key.isdigit()]
    worded = [name for key, name in names.items() if not any(map(str.isdigit, key))]
    # One word beside numbers may be a class for the rest. Several of each are one site's codes and another's names.
    return (numbered[0], worded[0]) if min(len(numbered), len(worded)) > 1 else None


def least_evidence(job: TableJob, whole: PrivacyCost) -> float:
    """How many cells must show a site's own decimal mark or date order for it to settle that under its noise."""
    declared = job.declared
    share = _gain(declared) * Profiler.FORMAT / 2 / label_weight(declared)
    return _CLEAR_FORMAT / (label_cost(declared, len(job.rows.units), whole).mu * math.sqrt(max(share, 1e-9)))


def _gain(declared: Schema) -> float:
    """The least that the profile gives a costly query, against one table's. Small tables get just that."""
    overhead = FederatedBackend.overhead
    return overhead * open_weight(declared) / max(open_weight(declared, overhead), 1e-9)


def check_classes_show(job: TableJob, whole: PrivacyCost, noise_factor: float) -> None:
    """Refuses a simulation whose classes the sites' noise would hide. It is `noise_factor` times one table's."""
    declared = job.declared
    overhead = FederatedBackend.overhead
    assert declared.task is not None
    column = declared.column(declared.task.target)
    kind = (
        column.kind
        or guess_format(count_shapes(job.rows.table.cells[column.name]), separator=job.rows.table.separator).kind
    )
    if kind == "number" or column.categories is not None or declared.task.positive is not None:
        return
    gain = _gain(declared)
    labels = label_cost(declared, len(job.rows.units), whole)
    rows = PrivateRows.unsplit(job.earlier.table, job.earlier.units)
    keys = category_keys(rows.one_each(column.name))
    as_one_table = noise_factor**-2
    if shows_on_public_cells(keys, False, labels.share(as_one_table * gain / overhead), whole.share(as_one_table)):
        return
    deviation = noise_factor / (labels.mu * math.sqrt(gain))
    counts = KeyCounts(column=column.name, spelt=True).exact(rows)
    if sum(heavy_keys.stands_out(key, count / deviation) for key, count in counts.items() if key != MISSING) < 2:
        raise InputError(
            f"The classes of {column.name!r} are too small, or their names too long, to be found under the sites' "
            "noise. Name one with --positive, list them in a --schema, or raise --epsilon. Nothing was charged."
        )
