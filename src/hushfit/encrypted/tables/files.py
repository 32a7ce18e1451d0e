"""Encrypted prediction through files, one step for each process."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from hushfit.encrypted.tables.client import EncryptedClient
from hushfit.encrypted.tables.host import EncryptedHost
from hushfit.encrypted.tables.messages import (
    MOST_RECORD_BYTES,
    TableKeys,
    TableOffer,
    TableRecord,
    TableReply,
    TableRequest,
    TableSecret,
    not_a,
)
from hushfit.errors import InputError
from hushfit.io.table import ReadOptions
from hushfit.options import Place
from hushfit.runs.run import load_table_run
from hushfit.system.files import check_new_file, create_file
from hushfit.system.paths import expanded

_LENGTH_BYTES = 4


def publish(run: Path, out: Path, identity: Place | None = None) -> float:
    """Writes a model's offer, and returns the largest error that the self-check saw."""
    check_new_file(out)
    host = EncryptedHost(load_table_run(run, identity=identity))
    error = host.check()
    create_file(out, host.offer)
    return error


def make_keys(offer: Path, secret: Path, public: Path) -> None:
    check_new_file(secret)
    check_new_file(public)
    if expanded(secret).resolve() == expanded(public).resolve():
        raise InputError("--secret and --public name one file. Give each its own.")
    client = EncryptedClient(_whole(offer, TableOffer))
    create_file(secret, client.secret)
    try:
        create_file(public, client.public_keys)
    except InputError:
        expanded(secret).unlink()  # It has opened nothing yet, and would block a second try.
        raise


def encrypt(secret: Path, data: Place, out: Path, options: ReadOptions, date_order: str | None = None) -> int:
    """Writes a table's requests, and returns the number of rows."""
    check_new_file(out)
    client = EncryptedClient.from_secret(_whole(secret, TableSecret))
    inputs = client.places(data, options, date_order)
    create_file(out, map(_framed, client.requests(inputs)))
    return len(inputs.places)


def evaluate(run: Path, public: Path, request: Path, out: Path, identity: Place | None = None) -> None:
    check_new_file(out)
    evaluator = EncryptedHost(load_table_run(run, identity=identity)).evaluator(_whole(public, TableKeys))
    with _opened(request) as requests:
        create_file(out, (_framed(evaluator(request)) for request in records_in(requests, TableRequest)))


def decrypt(secret: Path, request: Path, reply: Path, horizon: float | None = None) -> pl.DataFrame:
    client = EncryptedClient.from_secret(_whole(secret, TableSecret))
    with _opened(request) as requests, _opened(reply) as replies:
        return client.predictions(
            map(client.receipt, records_in(requests, TableRequest)), records_in(replies, TableReply), horizon
        )


def write_records(file: BinaryIO, records: Iterable[bytes]) -> None:
    file.writelines(map(_framed, records))


def _framed(record: bytes) -> bytes:
    return len(record).to_bytes(_LENGTH_BYTES) + record


def records_in(file: BinaryIO, kind: type[TableRecord]) -> Iterator[bytes]:
    """The length-prefixed records in a file. There is at least one."""
    length = file.read(_LENGTH_BYTES)
    while True:
        size = int.from_bytes(length)
        if not 0 < size <= MOST_RECORD_BYTES or len(record := file.read(size)) < size:
            raise not_a(kind)
        yield record
        if not (length := file.read(_LENGTH_BYTES)):
            return


def _opened(path: Path) -> BinaryIO:
    try:
        return expanded(path).open("rb")
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the name.") from None


def _whole(path: Path, kind: type[TableRecord]) -> bytes:
    with _opened(path) as file:
        if os.fstat(file.fileno()).st_size > MOST_RECORD_BYTES:
            raise not_a(kind)
        return file.read(MOST_RECORD_BYTES)
