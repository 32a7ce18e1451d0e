"""What is known of a table that came from a database: the units that its query keeps apart, and what is assumed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hushfit.errors import InputError
from hushfit.io.text import fold_name
from hushfit.option_names import quoted

_SYSTEMS = {"postgresql": "PostgreSQL", "sqlite": "SQLite"}
_UNSEEN = "wasn't looked into. It is assumed that nobody's data changes another person's rows there."


@dataclass(frozen=True)
class Verdict:
    """What a query does with one choice of unit.

    `fault` says why one unit could change another's rows. Otherwise `lookups` names the tables that it reads without
    matching them to the unit, and `is_computed` says that the unit's ID is an expression.
    """

    fault: str | None = None
    lookups: tuple[str, ...] = ()
    is_computed: bool = False


@dataclass(frozen=True)
class SqlSource:
    """A database source. It holds no address, literal or comment.

    `system` is SQLAlchemy's name for the kind of database. A query has a verdict for single rows, and one for each
    column by its folded name, unless a `fault` rules out every unit. `views` and `functions` name what can't be seen
    into.
    """

    system: str
    tables: tuple[str, ...]
    views: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    is_query: bool = False
    may_repeat: bool = False
    fault: str | None = None
    by_row: Verdict = Verdict()
    by_column: Mapping[str, Verdict] = field(default_factory=dict, repr=False)

    def check(self, unit: str | None) -> None:
        """Refuses a query in which one unit could change another's rows. `unit` is the option, as it was given."""
        if fault := self._verdict(unit).fault:
            sound = [name for name, verdict in self.by_column.items() if verdict.fault is None]
            if len(sound) == 1:
                fault += f" If {sound[0]!r} says whose a row is, use --unit {quoted(sound[0])}."
            elif 1 < len(sound) <= 3:
                # The first is often the key of a visit or a policy, which would protect less than a person.
                options = " or ".join(f"--unit {quoted(name)}" for name in sound)
                fault += f" It would pass with {options}. Choose the person's ID, not that of one of their records."
            raise InputError(f"The query can't be used under a privacy guarantee. {fault} Nothing was charged.")
        if unit is None and self.may_repeat:
            raise InputError(
                "The query combines tables or makes several rows of one, so it can repeat a person. Add --unit COL, "
                "with the column that says whose a row is. If each row is a different person, add --unit row. "
                "Nothing was charged."
            )

    def sentences(self, unit: str) -> list[str]:
        """Where the rows came from and what is assumed of them, in words that may be published."""
        database = _SYSTEMS.get(self.system, self.system)
        if not self.is_query:
            return [f"The rows are all those of “{self.tables[0]}” in a database ({database}).", *self.unchecked(unit)]
        said = [
            f"The rows came from a query to a database ({database}), which was checked for steps by which one unit "
            "changes another's rows. The query isn't published, and is assumed to have been written without regard to "
            "any one person's data."
        ]
        if self.may_repeat and _is_row(unit):
            said.append(
                "The query can repeat a person. On the operator's word, each of its rows is about one person, and no "
                "two are about the same."
            )
        elif self.may_repeat:
            said.append(f"The columns that the query matches with “{unit}” are assumed to say whose each row is.")
        return [*said, *self.unchecked(unit)]

    def unchecked(self, unit: str) -> list[str]:
        """The `sentences` about this source's own tables and functions, which only its operator can confirm."""
        verdict = self._verdict(unit)
        computed = f"The query computes “{unit}”, which is assumed to be the same in all of a person's rows."
        return [
            *([computed] if verdict.is_computed else []),
            *(
                f"The rows that the query takes from “{name}” are assumed to be about nobody, or only about the person "
                "whose row they are matched with."
                for name in verdict.lookups
            ),
            *(f"The view “{name}” {_UNSEEN}" for name in self.views),
            *(f"The function “{name}” {_UNSEEN}" for name in self.functions),
        ]

    def _verdict(self, unit: str | None) -> Verdict:
        if self.fault:
            return Verdict(self.fault)
        if unit is None or _is_row(unit) or not self.is_query:
            return self.by_row
        return self.by_column.get(fold_name(unit), Verdict(f"It has no column {unit!r}."))


def _is_row(unit: str) -> bool:
    return fold_name(unit) == "row"
