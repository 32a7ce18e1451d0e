import json
import shutil
from pathlib import Path
from typing import Literal

import cbor2
import pytest
from pydantic import BaseModel

from hushfit.enclave.jobs.policies import read_policy
from hushfit.errors import InputError
from hushfit.federated.protocol.checkpoint import CoordinatorCheckpoint
from hushfit.federated.site_runs import read_record
from hushfit.federated.transport.deployment import Card
from hushfit.runs.label import read_label
from hushfit.system.keys import secret
from hushfit.system.versioned import NewerFormatError, StoredFile
from hushfit.table_model.schema import read_schema
from hushfit.vertical.release import ModelShare

STORED = Path(__file__).parents[1] / "stored"
NOTE = StoredFile("The note", "Write it again.")


class Note(BaseModel):
    format: Literal[1, 2]
    text: str


@pytest.mark.parametrize("version", [1, 2])
def test_the_newest_version_and_earlier_ones_are_read(version):
    assert NOTE.read(json.dumps({"format": version, "text": "a"}).encode(), json.loads, Note).text == "a"


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"[" * 100_000, b'{"text": "a"}', b'{"format": 0, "text": "a"}', b'{"format": "3"}', b'{"format": 1}'],
    ids=range(7),
)
def test_damage_gets_the_readers_own_remedy(content):
    with pytest.raises(InputError, match=r"^The note is damaged\. Write it again\.$"):
        NOTE.read(content, json.loads, Note)


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match="Can't read"):
        NOTE.read(tmp_path / "absent", json.loads, Note)


@pytest.mark.parametrize(
    ("found", "message"), [("note-10", "newer"), ("card-10", "damaged"), ("note-", "damaged"), (10, "damaged")]
)
def test_a_named_version_is_newer_only_within_its_own_format(found, message):
    with pytest.raises(InputError, match=message):
        NOTE.check_version(found, "note-2")


@pytest.mark.parametrize(
    ("sample", "read", "newer"),
    [
        ("table-run-1/release/label.json", read_label, 4),
        ("table-run-1/release/schema.json", read_schema, 4),
        ("enclave-1/policy.json", read_policy, 2),
        ("federation-1/north/card.json", Card.read, "hushfit-card-2"),
        ("vertical-shares-1/a.cbor", ModelShare.read, 2),
        ("federated-run-1/federation/20261231-d08295ae4e-ea5032e3497f0527.cbor", read_record, 3),
        ("federated-run-1/unfinished-run/cover.cbor", lambda path: CoordinatorCheckpoint(path.parent), 2),
    ],
)
def test_each_reader_tells_a_newer_file_from_a_damaged_one(tmp_path, sample, read, newer):
    path = Path(shutil.copy(STORED / sample, tmp_path))
    content = path.read_bytes()
    read(path)
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(content) | {"format": newer, "added": 1}))
    else:
        path.write_bytes(cbor2.dumps(cbor2.loads(content) | {"format": newer, "added": 1}))
    with pytest.raises(NewerFormatError, match=path.name):
        read(path)
    path.write_bytes(content[:-3])
    with pytest.raises(InputError, match=path.name) as caught:
        read(path)
    assert not isinstance(caught.value, NewerFormatError)


@pytest.mark.parametrize("had_schema", [False, True])
def test_a_label_from_before_the_field_tells_of_its_schema_by_its_words(tmp_path, had_schema):
    stored = json.loads((STORED / "table-run-1/release/label.json").read_text())
    if had_schema:
        sentence = "Whatever the given schema declares, other than what it says earlier runs learned."
        stored["assumed_public"].append(sentence)
    (path := tmp_path / "label.json").write_text(json.dumps(stored))
    assert read_label(path).had_schema is had_schema
    path.write_text(read_label(path).model_copy(update={"assumed_public": ()}).to_json())
    assert read_label(path).had_schema is had_schema


def test_a_newer_key_asks_for_an_upgrade(home):
    secret("sketch")
    (home / "keys/sketch.key").write_text("hushfit-secret-2 another form")
    with pytest.raises(NewerFormatError):
        secret("sketch")
