"""What a database says of its own tables and functions."""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from hushfit.errors import InputError

_NAME_PART = r'"(?:[^"]|"")+"|[^.]+'
# The names of the functions that combine rows, and of those that make several of one.
_AGGREGATES = {
    "postgresql": "SELECT proname FROM pg_catalog.pg_proc WHERE prokind IN ('a', 'w')",
    "sqlite": "SELECT name FROM pragma_function_list WHERE type IN ('a', 'w')",
}
_SET_RETURNING = {"postgresql": "SELECT proname FROM pg_catalog.pg_proc WHERE proretset"}
# Those that PostgreSQL didn't come with. An extension's `max` for its own type is taken to be like the others.
_ADDED_AGGREGATES = {
    "postgresql": "SELECT proname FROM pg_catalog.pg_proc WHERE prokind IN ('a', 'w') GROUP BY proname"
    " HAVING bool_and(pronamespace <> 'pg_catalog'::regnamespace)"
}
# The OIDs of the types that hold no floating-point number: integers, numeric, money, times, booleans, text, and the
# arrays of integers and of numeric.
_POSTGRESQL_EXACT = (20, 21, 23, 1700, 790, 1082, 1083, 1114, 1184, 1186, 16, 25, 1042, 1043, 1005, 1007, 1016, 1231)


@dataclass(frozen=True)
class Relation:
    """A table or a view. `references` has the column, and the table and column referred to, of each foreign key.

    `floats` are the columns that PostgreSQL may hold in floating point, whole or in part.
    """

    name: str
    columns: tuple[str, ...]
    is_view: bool
    references: tuple[tuple[str, str, str], ...]
    primary_key: tuple[str, ...]
    floats: tuple[str, ...]


class Catalog:
    """Looks names up through a connection. Its caller explains the driver's errors."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._inspector = sa.inspect(connection)
        self.system = connection.dialect.name

    def find(self, wanted: str) -> tuple[str | None, str]:
        """The schema and the name of the table or view that a user wrote as NAME or SCHEMA.NAME, in any case."""
        parts = [re.sub(r'^"|"$|"(")', r"\1", part) for part in re.findall(_NAME_PART, wanted)]
        if name := _spelt(parts[0] if len(parts) == 1 else wanted, self.names()):
            return None, name
        schema = _spelt(parts[0], self._inspector.get_schema_names()) if len(parts) == 2 else None
        if schema and (name := _spelt(parts[1], self.names(schema))):
            return schema, name
        # It isn't quoted, since it may be a whole query.
        close = difflib.get_close_matches(parts[-1] if parts else "", self.names(schema), n=1)
        suggestion = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"The database has no table or view of that name.{suggestion} {self.listing(schema)}")

    def names(self, schema: str | None = None) -> list[str]:
        inspector = self._inspector
        foreign = inspector.get_foreign_table_names(schema) if hasattr(inspector, "get_foreign_table_names") else []
        return sorted([*inspector.get_table_names(schema), *self._views(schema), *foreign])

    def listing(self, schema: str | None = None) -> str:
        names = self.names(schema)
        listed = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
        return f"It has {listed or 'none'}. Name a table of another schema as SCHEMA.NAME."

    def is_view(self, schema: str | None, name: str) -> bool:
        return _spelt(name, self._views(schema)) is not None

    def relation(self, schema: str | None, name: str, written: str) -> Relation:
        """The table that a query has `written`, with the columns that `*` stands for."""
        with self._connection.exec_driver_sql(
            f"SELECT * FROM {written} WHERE 1 = 0", execution_options={"no_parameters": True}
        ) as result:
            columns = tuple(result.keys())
            types = [each[1] for each in result.cursor.description]
        floats = tuple(name for name, kind in zip(columns, types, strict=True) if kind not in _POSTGRESQL_EXACT)
        is_view = self.is_view(schema, name)
        try:
            keys = [] if is_view else self._inspector.get_foreign_keys(name, schema)
            primary_key = [] if is_view else self._inspector.get_pk_constraint(name, schema)["constrained_columns"]
        except (sa.exc.NoSuchTableError, NotImplementedError):
            keys = []
            primary_key = []
        references = tuple(
            (own, key["referred_table"], other)
            for key in keys
            for own, other in zip(key["constrained_columns"], key["referred_columns"], strict=False)
        )
        return Relation(name, columns, is_view, references, tuple(primary_key), floats)

    @cached_property
    def aggregates(self) -> frozenset[str]:
        return self._functions(_AGGREGATES)

    @cached_property
    def added_aggregates(self) -> frozenset[str]:
        return self._functions(_ADDED_AGGREGATES)

    @cached_property
    def set_returning(self) -> frozenset[str]:
        return self._functions(_SET_RETURNING)

    def _functions(self, statements: dict[str, str]) -> frozenset[str]:
        if self.system not in statements:
            return frozenset()
        return frozenset(name.lower() for name in self._connection.exec_driver_sql(statements[self.system]).scalars())

    def _views(self, schema: str | None) -> list[str]:
        views = self._inspector.get_view_names(schema)
        try:
            return [*views, *self._inspector.get_materialized_view_names(schema)]
        except NotImplementedError:
            return views


def _spelt(wanted: str, names: list[str]) -> str | None:
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    return wanted if wanted in names else alike[0] if len(alike) == 1 else None
