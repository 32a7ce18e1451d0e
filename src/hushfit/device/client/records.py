"""A device's records, one file each, so that adding or deleting one never rewrites the others."""

import secrets
from typing import Any

from hushfit.device.client.host import Storage, load, named, save
from hushfit.device.client.log import now
from hushfit.device.task import Task
from hushfit.errors import InputError

MOST_RECORDS = 1000
PREFIX = "record-"


class Records:
    """The records of one task, which its other versions share."""

    def __init__(self, storage: Storage, task: Task) -> None:
        self._storage = storage
        self._task = task
        self._prefix = f"{PREFIX}{task.family}-"

    def ids(self) -> list[str]:
        """Oldest first."""
        return [name.removeprefix(self._prefix) for name in named(self._storage, self._prefix)]

    def add(self, values: dict[str, Any], masked: dict[str, list[str]]) -> dict[str, Any]:
        ids = self.ids()
        if len(ids) >= MOST_RECORDS:
            raise InputError(f"A device keeps at most {MOST_RECORDS:,} records. Delete some to add more.")
        number = int(ids[-1].partition("-")[0]) + 1 if ids else 1
        # The random end keeps a deleted record's ID, which the log may hold, from naming a later one.
        return self.put(
            {"id": f"{number:07}-{secrets.token_hex(3)}", "time": now(), "values": values, "masked": masked}
        )

    def put(self, record: dict[str, Any]) -> dict[str, Any]:
        save(self._storage, self._prefix + record["id"], **record)
        return record

    def get(self, id: str) -> dict[str, Any]:
        return self._read(self._known(id))

    def all(self) -> list[dict[str, Any]]:
        return list(map(self._read, self.ids()))

    def delete(self, id: str) -> None:
        self._storage.remove(self._prefix + self._known(id))

    def declared(self, record: dict[str, Any]) -> dict[str, Any]:
        """A record's values in this task's columns. An earlier version may have had others."""
        return {field.name: record["values"].get(field.name) for field in self._task.fields}

    def drop_undeclared(self) -> None:
        """Removes the columns that only an earlier version of the task declared."""
        names = {field.name for field in self._task.fields}
        for record in self.all():
            if record["values"].keys() - names:
                parts = ("values", "masked")
                self.put(record | {part: {k: v for k, v in record[part].items() if k in names} for part in parts})

    def _known(self, id: str) -> str:
        if id not in self.ids():
            raise InputError("No record has that ID. It may have been deleted.")
        return id

    def _read(self, id: str) -> dict[str, Any]:
        """A damaged record is listed as an empty one, so that it can still be deleted."""
        stored = load(self._storage, self._prefix + id, time=str, values=dict, masked=dict)
        return (stored or {"time": None, "values": {}, "masked": {}}) | {"id": id}
