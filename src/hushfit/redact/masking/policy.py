"""A masking policy: one rule for each column, kept in a TOML file that holds no cell's value."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hushfit.errors import InputError, PolicyError
from hushfit.io.cells import DateOrder, DecimalMark
from hushfit.io.text import fold_name
from hushfit.io.toml_file import read_toml
from hushfit.system.versioned import refuse_newer

Action = Literal["keep", "drop", "partial", "pseudonym", "date", "band", "city", "truncate", "redact"]
_Length = Annotated[int, Field(ge=0, le=100_000)]
_SETTINGS = {
    "partial": {"first", "last"},
    "pseudonym": {"domain"},
    "date": {"to", "order", "numbers", "latest"},
    "band": {"width", "bottom", "top", "decimal"},
    "truncate": {"length"},
}
_STRICT = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
_GUIDE = """\
# A Hushfit masking policy. Review each line. A table with a column that isn't named here is refused.
#
#   keep, drop
#   partial    first = 3, last = 4               shows only both ends
#   pseudonym  domain = "person"                 one value, domain and key always give one pseudonym
#   date       to = "year", "quarter" or "month"; order = "dmy" or "mdy"
#              numbers = "serial", "seconds", "milliseconds", "microseconds", "nanoseconds" or "yyyymmdd"
#              latest = 2030                     the last year that two digits can mean
#   band       width = 10, bottom = 0, top = 90; decimal = "." or ","
#   city                                         an address becomes its city
#   truncate   length = 3                        the start of a postcode or a sequence
#   redact                                       hides personal details in free text
#
# quasi = true marks what an outsider could know of a person. Rows are counted as unique on those columns.
# unit names the column that says whose a row is. key_id recognises the pseudonyms' key, and is no secret.
"""


class Rule(BaseModel):
    """What masking does to one column: an `action`, and the settings that it takes."""

    model_config = _STRICT

    action: Action
    first: _Length = 3
    last: _Length = 4
    domain: Annotated[str, Field(pattern=r"^[^\x00]+$")] = "person"
    to: Literal["year", "quarter", "month"] = "year"
    order: DateOrder = "dmy"
    numbers: Literal["serial", "seconds", "milliseconds", "microseconds", "nanoseconds", "yyyymmdd"] | None = None
    latest: Annotated[int, Field(ge=1900, le=2200)] | None = None
    width: Annotated[float, Field(ge=1e-6, le=1e15)] = 10
    bottom: float | None = None
    top: float | None = None
    decimal: DecimalMark = "."
    length: _Length = 3
    quasi: bool = False

    @model_validator(mode="after")
    def _settings_fit(self) -> Self:
        if foreign := self.model_fields_set - {"action", "quasi", *_SETTINGS.get(self.action, ())}:
            raise ValueError(f"{self.action} takes no {' or '.join(sorted(foreign))}")
        if self.bottom is not None and self.top is not None and self.bottom >= self.top:
            raise ValueError("bottom must lie below top")
        return self


class Policy(BaseModel):
    """A rule for each column of a table, with its `unit` and the `key_id` of its pseudonyms' key."""

    model_config = _STRICT

    format: Literal[1]
    key_id: str | None = None
    unit: str | None = None
    columns: dict[str, Rule]

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        names = set(map(fold_name, self.columns))
        if len(names) < len(self.columns):
            raise ValueError("two columns have the same name, apart from case and spacing")
        if self.unit is not None and fold_name(self.unit) not in names:
            raise ValueError("unit must be one of the columns")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        stored, _ = read_toml(path, "masking policy", "Correct it, with straight quotes, or propose a new one.")
        refuse_newer(path, stored.get("format"), 1)
        if stored.get("format") != 1:
            raise InputError(
                f"{path} lacks `format = 1`, so it is no masking policy. Add that line, or check the path."
            )
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc'])) or 'the file'}: {each['msg']}" for each in error.errors()[:5])
            raise InputError(f"Correct the policy {path}. {'; '.join(faults)}.") from None

    def rules_for(self, names: Iterable[str]) -> dict[str, Rule]:
        """The rule of each column, under the table's own spelling. A column without one is refused."""
        known = {fold_name(name): rule for name, rule in self.columns.items()}
        rules = {name: known.get(fold_name(name)) for name in names}
        if missing := [name for name, rule in rules.items() if rule is None]:
            raise unnamed(missing)
        return {name: rule for name, rule in rules.items() if rule is not None}

    def to_toml(self, reasons: Mapping[str, str]) -> str:
        lines = [_GUIDE, *_pairs(self.model_dump(exclude={"columns"}, exclude_none=True)), "", "[columns]"]
        for name, rule in self.columns.items():
            settings = ", ".join(_pairs(rule.model_dump(exclude_unset=True, exclude_none=True)))
            lines.append(f"{_toml(name)} = {{ {settings} }}  # {reasons[name]}")
        return "\n".join(lines) + "\n"


def unnamed(columns: Iterable[object]) -> PolicyError:
    listed = ", ".join(map(repr, columns))
    return PolicyError(f"The policy has no rule for {listed}. Add one for each, even if it is to keep the column.")


def _pairs(values: Mapping[str, object]) -> list[str]:
    return [f"{name} = {_toml(value)}" for name, value in values.items()]


def _toml(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
