"""Screening a table against the ledger's erasure requests."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushfit.errors import InputError, PolicyError
from hushfit.io.text import fold_name
from hushfit.ledger import Entry, Fingerprint, Ledger, inventory_records
from hushfit.ledger.erasure.hashed_rows import (
    HashedRows,
    HashedTable,
    Mask,
    Places,
    among,
    as_hashes,
    bare_name,
    id_hashes,
    key_id,
)
from hushfit.ledger.erasure.hashes import ErasureHashes
from hushfit.ledger.erasure.requests import (
    ActiveErasure,
    active_erasures,
    check_key,
    declared_apart,
    is_declared_clean,
    matching_budgets,
)
from hushfit.ledger.erasure.traces import holds_erased, is_renumbered
from hushfit.ledger.people.coincidence import is_serial_in
from hushfit.ledger.people.sketch import Hashes
from hushfit.parts import Part, Parts
from hushfit.redact.masking.pseudonyms import HOME_KEY, PseudonymKey, are_pseudonyms
from hushfit.system.keys import has_secret
from hushfit.system.terminal import say

Requests = Mapping[str, ErasureHashes]  # By their IDs, oldest first.
Kept = Callable[[HashedRows], Mask]

_OTHER_PEOPLE = "say so with --distinct and a --budget of their own. Nothing was charged."
_SHORTEST_ID = 5
_OR_DECLARE = "If it is clean, an owner of its budget can record that with `hushfit erase TABLE --declare-clean`."
_STILL_HOLDS = (
    "This table seems to still hold people who were erased: too many of its rows are just like theirs, but "
    "don't have their IDs. Use the table that `hushfit erase` wrote, or one with the original IDs."
)
_UNDER_ANOTHER_KEY = "copy under another key"


def screen(
    parts: Parts,
    active: Sequence[ActiveErasure],
    budget: str | None,
    distinct: bool,
    unit: str | None,
    recognition: Callable[[], Fingerprint],
) -> tuple[Parts, bool]:
    """The rows to keep, which are all but the erased people's, and whether that rests on an owner's declaration.

    Privacy claim: a table that isn't refused loses exactly the rows whose ID or pseudonym is in a heeded request: any,
    but for those on serial IDs in a budget that the named one is distinct from. So a row's fate depends on it alone,
    and neighbouring tables stay neighbours. All that rests on other rows, such as whose table this is, only chooses
    between that and refusing.
    """
    if not active:
        return parts, False
    table = HashedTable(parts)
    every = by_request(active)
    matcher = IdMatcher(table, every)
    found = set[str]().union(*table.map(lambda rows: set(matcher.places(rows))))
    own_key = key_id()
    # Finding out whose table this is takes long, and is needless if no request could touch it.
    can_tell = all(each.key_id == own_key and can_seek(each, table) for each in every.values())
    if can_tell and not found and not holds_erased(table, every, matcher.places, partial(matcher.kept, ())):
        return parts, False

    with Ledger.open() as ledger:
        binding = _binding(ledger, active, None if distinct else recognition(), budget)
        apart = declared_apart(ledger, budget)
    own = (each for each in active if not (each.budget_id in apart and each.hashes.sample.is_serial))
    heeded = binding if distinct else by_request(own)
    dropping = {request: erasure for request, erasure in binding.items() if request in found}
    kept = partial(matcher.kept, set(dropping))
    kept_if_heeded = partial(matcher.kept, found & set(heeded))
    if found and any(table.map(lambda rows: (kept_if_heeded(rows) != kept(rows)).any())):
        raise PolicyError(
            "Some rows match people who were erased from another data set. If they are those people, remove them "
            f"with `hushfit erase`. If these are other people who merely share an ID, {_OTHER_PEOPLE}"
        )
    left = table.only(kept) if dropping else parts
    if not left.height:
        raise InputError("Every row of this table belongs to someone who was erased. Nothing was charged.")
    _check_ids(table, binding.values(), dropping.values())
    # Format 1 can't tell a stranger's common row from an erased person's, so it speaks only of its own budget's tables.
    telling = {request: each for request, each in (heeded | binding).items() if request in binding or each.made_on}
    doubt = _under_another_name(table, binding.values(), unit, kept)
    if not doubt and holds_erased(table, telling, matcher.places, kept):
        doubt = _STILL_HOLDS
    if not doubt:
        _check_numbering(table, [erasure for request, erasure in telling.items() if request in found])
    elif not _is_declared_clean(table, binding):
        way_out = f"{_OR_DECLARE} " if binding else ""
        raise PolicyError(f"{doubt} {way_out}If these are other people, {_OTHER_PEOPLE}")
    if dropping:
        remedy = "Delete them from the database." if parts.header.source else "Delete this copy of the table."
        say(f"Some rows were left out, because their people were erased. {remedy}")
    return left, doubt is not None


def erased_by(
    parts: Parts, budget: str | None, recognition: Callable[[], Fingerprint | None]
) -> tuple[list[ErasureHashes], Callable[[Part], NDArray[np.intp]]]:
    """The requests that bind a table, oldest first, and a function for its parts that may go to a worker.

    That gives for each row the place of the oldest request that erases it, or the number of requests if none does.
    """
    if not (active := active_erasures()):
        return [], lambda part: np.zeros(part.height, dtype=np.intp)
    with Ledger.open() as ledger:
        binding = _binding(ledger, active, recognition(), budget)
    matcher = IdMatcher(HashedTable(parts), binding)
    requests = list(binding)

    def first(part: Part) -> NDArray[np.intp]:
        oldest = np.full(part.height, len(requests), dtype=np.intp)
        found = matcher.places(HashedRows(part))
        for place, request in reversed(list(enumerate(requests))):
            oldest[found.get(request, [])] = place
        return oldest

    return list(binding.values()), first


@dataclass(frozen=True)
class _Search:
    """The `ids` that are sought in the `columns` of one bare name, each for the request at its place in `requests`."""

    name: str
    columns: list[str]
    by_pseudonyms: bool
    ids: Hashes
    requests: Hashes


class IdMatcher:
    """Finds the rows of a table whose ID, or whose ID's pseudonym, is in an erasure request. It may go to a worker.

    Privacy claim: whether a row is found depends on its own ID, the header and the ledger, and on no other row.
    """

    def __init__(self, table: HashedTable, requests: Requests) -> None:
        self._requests = list(requests)
        self._token = secrets.token_hex(12)
        sought: dict[tuple[str, bool], list[tuple[int, int]]] = defaultdict(list)
        for place, erasure in enumerate(requests.values()):
            if erasure.id_column in table.header:
                sought[erasure.id_column, False] += [(each, place) for each in erasure.ids]
                if erasure.made_on != "source":
                    sought[erasure.id_column, True] += [(each, place) for each in erasure.ids]
        self._searches = [
            _Search(name, table.columns_named(name), by_pseudonyms, *np.array(pairs, dtype=np.uint64).reshape(-1, 2).T)
            for (name, by_pseudonyms), pairs in sought.items()
        ]
        self._maskings: list[Entry] = []
        self._keys: list[PseudonymKey] = []
        if any(search.by_pseudonyms for search in self._searches):
            with Ledger.open() as ledger:
                self._maskings = [entry for _, entry in inventory_records.maskings(ledger)]
            self._keys = home_key()

    def places(self, rows: HashedRows) -> dict[str, Places]:
        """The rows of each request that has any in this part."""
        pairs = rows.remembered(self._token, lambda: self._search(rows)).view(np.int64)
        requests, places = np.divmod(pairs, max(rows.part.height, 1))
        met, starts = np.unique(requests, return_index=True)
        return {self._requests[each]: own for each, own in zip(met, np.split(places, starts)[1:], strict=True)}

    def kept(self, requests: Collection[str], rows: HashedRows) -> Mask:
        """The rows that none of these requests finds."""
        kept = np.ones(rows.part.height, dtype=bool)
        for request, places in self.places(rows).items():
            if request in requests:
                kept[places] = False
        return kept

    def _search(self, rows: HashedRows) -> Hashes:
        """Each request and row that match, as one word, in order."""
        found = [np.zeros(0, dtype=np.uint64)]
        for search in self._searches:
            wanted = pl.DataFrame({"id": search.ids, "request": search.requests})
            for column in search.columns:
                for ids in self._spellings(rows, column, search):
                    places = np.flatnonzero(among(ids, search.ids))
                    pairs = pl.DataFrame({"id": ids[places], "row": places.astype(np.uint64)}).join(wanted, on="id")
                    found.append((pairs["request"] * rows.part.height + pairs["row"]).to_numpy())
        return np.unique(np.concatenate(found))

    def _spellings(self, rows: HashedRows, column: str, search: _Search) -> list[Hashes]:
        if not search.by_pseudonyms:
            return [rows.ids(column, search.name)]
        return [id_hashes(each, search.name) for each in pseudonyms_of(rows.part[column], self._maskings, self._keys)]


def can_seek(erasure: ErasureHashes, table: HashedTable) -> bool:
    """Whether a table has the kind of ID that a request names, as far as its header and the ledger show."""
    return erasure.id_column in table.header and erasure.made_on != _UNDER_ANOTHER_KEY


def by_request(active: Iterable[ActiveErasure]) -> dict[str, ErasureHashes]:
    """Each request once, although it may be filed under several budgets."""
    return {each.request: each.hashes for each in active}


def holds_pseudonyms(parts: Parts, column: str) -> bool:
    return all(parts.map(lambda part: are_pseudonyms(part[column])))


def home_key() -> list[PseudonymKey]:
    """The home folder's key for pseudonyms, if it has one."""
    return [PseudonymKey(None, None)] if has_secret(HOME_KEY) else []


def domain_of(masking: Entry, column: str) -> str | None:
    """The domain of the pseudonyms that a masking gave this column, if it gave any."""
    domains = masking.details.get("domains", {})
    return next((domain for name, domain in domains.items() if bare_name(name) == bare_name(column)), None)


def pseudonyms_of(ids: pl.Series, maskings: Sequence[Entry], keys: Sequence[PseudonymKey]) -> list[pl.Series]:
    """What these IDs became in each masked copy whose key is at hand, and in copies of those copies."""
    by_id = {key.id: key for key in keys}
    used = ((masking.details.get("key_id"), domain_of(masking, ids.name)) for masking in maskings)
    steps = [(by_id[key], domain) for key, domain in dict.fromkeys(used) if key in by_id and domain is not None]
    once = [key.pseudonyms(ids, domain) for key, domain in steps]
    if not any(masking.details.get("of_a_copy") for masking in maskings):
        return once
    return once + [key.pseudonyms(aliases, domain) for aliases in once for key, domain in steps]


def _binding(
    ledger: Ledger, active: Sequence[ActiveErasure], people: Fingerprint | None, budget: str | None
) -> dict[str, ErasureHashes]:
    """The requests of the named budget and of those that know these people."""
    matched = matching_budgets(ledger, people, budget)
    check_key(active, matched, key_id())
    return by_request(each for each in active if each.budget_id in matched)


def _is_declared_clean(table: HashedTable, binding: Requests) -> bool:
    if not binding:
        return False
    digest = table.digest()
    with Ledger.open() as ledger:
        return is_declared_clean(ledger, digest, list(binding)[-1])


def _check_ids(table: HashedTable, requests: Collection[ErasureHashes], dropping: Collection[ErasureHashes]) -> None:
    """Refuses a table whose IDs can't be relied on to find all of the erased people's rows."""
    for name in sorted({erasure.id_column for erasure in requests} & set(table.header)):
        own = [erasure for erasure in requests if erasure.id_column == name]
        column = table.columns_named(name)[0]
        if any(erasure.id_column == name for erasure in dropping) and table.first_without_id(column) is not None:
            raise InputError(
                f"This table holds people who were erased, and some rows have no {column!r}, so it's unknown whether "
                "those are theirs too. Fill those in or remove them. Nothing was charged."
            )
        on_sources = {each for erasure in own if erasure.made_on == "source" for each in erasure.ids}
        out_of_reach = {each for erasure in own if erasure.made_on == _UNDER_ANOTHER_KEY for each in erasure.ids}
        if out_of_reach - on_sources and not holds_pseudonyms(table.parts, column):
            raise PolicyError(
                "People were erased from a masked copy of this table, whose key isn't here. Erase them from this "
                "table too: give `hushfit erase` their pseudonyms, and that key with --key FILE. Nothing was charged."
            )


def _under_another_name(
    table: HashedTable, requests: Collection[ErasureHashes], unit: str | None, kept: Kept
) -> str | None:
    """A reason to doubt the table, if it lacks a request's ID column and another seems to hold the erased IDs.

    Any column of small numbers holds a 17, so one that isn't the unit must have distinctive values and others' IDs too.
    """
    for name in sorted({erasure.id_column for erasure in requests} - set(table.header)):
        own = [erasure for erasure in requests if erasure.id_column == name]
        erased = {each for erasure in own for each in erasure.ids}
        stayed = {each for erasure in own for each in erasure.sample.ids}
        met, with_long_values = _ids_met(table, name, as_hashes(erased | stayed), kept)
        for column in table.names:
            is_unit = unit is not None and fold_name(unit) == fold_name(column)
            is_telling = column in with_long_values and 4 * len(stayed & met[column]) > len(stayed)
            if erased.isdisjoint(met[column]) or not (is_unit or is_telling):
                continue
            reason = (
                f"{column!r} seems to hold the IDs of people who were erased by a column named like {name!r}. "
                "Give it that name, and they will be left out."
            )
            if not _counts_up(table, column, kept):  # That is no chance, so no declaration outweighs it.
                raise PolicyError(f"{reason} Nothing was charged.")
            if is_unit:
                return reason
    return None


def _ids_met(table: HashedTable, name: str, wanted: Hashes, kept: Kept) -> tuple[dict[str, set[int]], set[str]]:
    """The wanted IDs that each column's kept rows hold, and the columns that have a value as long as an ID."""
    columns = list(table.names)

    def search(rows: HashedRows) -> list[tuple[Hashes, bool]]:
        is_kept = kept(rows)
        found = []
        for column in columns:
            ids = rows.ids(column, name)
            is_long = (rows.part[column].filter(is_kept).str.len_chars() >= _SHORTEST_ID).any()
            found.append((np.unique(ids[among(ids, wanted) & is_kept]), is_long))
        return found

    met: dict[str, set[int]] = {column: set() for column in columns}
    with_long_values = set()
    for found in table.map(search):
        for column, (ids, is_long) in zip(columns, found, strict=True):
            met[column].update(ids.tolist())
            if is_long:
                with_long_values.add(column)
    return met, with_long_values


def _counts_up(table: HashedTable, column: str, kept: Kept) -> bool:
    values = table.only(kept).counted(lambda part: part.frame([column]).drop_nulls())
    return is_serial_in(values, column)


def _check_numbering(table: HashedTable, dropping: Collection[ErasureHashes]) -> None:
    """Refuses a table in which the rows that these requests find are strangers'."""
    on_sources = [erasure for erasure in dropping if erasure.made_on == "source"]
    names = {erasure.id_column for erasure in on_sources}
    # A masked copy has other IDs too, but none that a stranger could be given.
    in_the_clear = {name for name in names if not holds_pseudonyms(table.parts, table.columns_named(name)[0])}
    if is_renumbered(table, [erasure for erasure in on_sources if erasure.id_column in in_the_clear]):
        raise PolicyError(
            "This table's IDs were renumbered after an erasure, so other people now have the erased ones. Keep the "
            "IDs as they were, or leave that column out of the table. Nothing was charged."
        )
