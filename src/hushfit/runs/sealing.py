"""Encrypting a run at rest, and opening the release of a folder or of a sealed run."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from hushfit.errors import InputError, VerificationError
from hushfit.runs.archive import MAX_ENTRIES, can_open, is_safe_name, open_sealed, seal_files
from hushfit.runs.folder import (
    Destination,
    backdate,
    check_not_failed,
    day_of,
    failed_audit,
    find_release,
    walk,
)
from hushfit.runs.revocation import check_not_revoked
from hushfit.runs.statement.files import Files, Release
from hushfit.system import age_keys
from hushfit.system.age_keys import Identity, Source
from hushfit.system.files import check_new_file, create_file
from hushfit.system.home import home
from hushfit.system.locks import locked
from hushfit.system.paths import expanded
from hushfit.system.run_layout import FAILED, INTERNAL, LABEL, RELEASE


def seal(
    run: Source,
    to: Source | Iterable[Source],
    *,
    out: Source | None = None,
    release_only: bool = False,
    remove: bool = False,
    identity: Source | None = None,
) -> Path:
    """Encrypts a run into one age file.

    Args:
        run: A run's folder, or its `release/` alone.
        to: One or more age or SSH recipients, written out or in files. `hushfit key --recipient` prints your own.
        out: The new file. By default, the folder's name with `.age`.
        release_only: Whether to leave out `internal/`.
        remove: Whether to delete the folder, once the file has been opened and found to hold all of it.
        identity: The age identity or SSH key that opens the file for that check. By default, your own.

    Returns:
        The new file's path.

    Raises:
        InputError: The run or a recipient can't be used, `out` exists, or `remove` is set and you couldn't open the
            file.
        VerificationError: A release that is sealed alone was changed, or failed its audit.

    Guarantee:
        Only the recipients can read the run. Anyone can seal a file to them, so only the signature inside shows who
        made it.

    Example:
        >>> hushfit.seal("runs/a", to="recipients.txt").name
        'a.age'
    """
    sources = [to] if isinstance(to, str | os.PathLike) else to
    recipients = [recipient for source in sources for recipient in age_keys.recipients(source)]
    if not recipients:
        raise InputError("Name at least one recipient with --to. `hushfit key --recipient` prints your own.")
    release = find_release(run)
    folder = expanded(run).resolve()
    whole = release.resolve() != folder
    target = folder.with_name(f"{folder.name}.age") if out is None else expanded(out)
    check_new_file(target)
    if target.resolve().is_relative_to(folder):
        raise InputError(f"{target} lies inside the run itself. Choose another --out.")
    if remove and release_only and whole:
        raise InputError("--remove would lose what --release-only leaves out. Use one or the other.")
    openers = _openers_for_removal(folder, recipients, identity) if remove else []

    source, prefix = (folder, "") if whole and not release_only else (release, f"{RELEASE}/")
    if prefix:
        # Without the internal folder, nothing would warn whoever gets this file.
        check_not_failed(release)
        Release(Files(release)).check_nothing_else()
    has_internal = (source / INTERNAL).is_dir() and os.access(source / INTERNAL, os.R_OK)
    with locked(source / INTERNAL) if has_internal else contextlib.nullcontext():
        files = _read_all(source, prefix)
        create_file(target, seal_files(files, recipients))
        backdate(target, day_of(files))
        if remove:
            if open_sealed(target, openers) != _read_all(source, prefix):
                raise VerificationError(f"{target} doesn't hold all that is in {run}, which was kept. Seal it again.")
            try:
                shutil.rmtree(folder)
            except OSError as error:
                raise InputError(
                    f"{target} is complete, but {run} couldn't all be deleted: {error.strerror}. Delete it yourself."
                ) from None
    return target


def unseal(file: Source, out: Source, *, identity: Source | None = None) -> Path:
    """Decrypts a sealed run into a folder, whole or not at all. All but its release is for this user alone.

    Args:
        file: The sealed run.
        out: A new or empty folder.
        identity: The age identity or SSH key that opens a sealed run. By default, your own.

    Returns:
        The folder's path.

    Raises:
        InputError: The file isn't a sealed run or is sealed to another key, or `out` is taken.
        VerificationError: The file was changed or cut short, or holds something that no run does.

    Example:
        >>> folder = hushfit.unseal("runs/a.age", "runs/opened")
    """
    Destination(out).check()
    files = _run_files(expanded(file), identity)
    with Destination(out) as destination:
        return destination.publish_files(files)


def open_release(path: str | os.PathLike[str], identity: str | os.PathLike[str] | None, failed_too: bool) -> Release:
    """The checked release of a folder or a sealed run. Unless `failed_too`, a failed or revoked one is refused."""
    if (file := expanded(path)).is_file():
        release = Release(sealed_release(file, identity, failed_too=failed_too))
    else:
        folder = find_release(path)
        if not failed_too:
            check_not_failed(folder)
        release = Release(Files(folder.absolute()))
    if not failed_too:
        check_not_revoked(release.label.run)
    return release


def sealed_release(file: Path, identity: Source | None, *, failed_too: bool) -> Files:
    """The release in a sealed run, in memory."""
    files = _run_files(file, identity)
    prefix = f"{RELEASE}/"
    if f"{INTERNAL}/{FAILED}" in files and not failed_too:
        raise failed_audit(f"{INTERNAL}/{FAILED} in {file}")
    return Files(file / RELEASE, {name.removeprefix(prefix): files[name] for name in files if name.startswith(prefix)})


def _run_files(file: Path, identity: Source | None) -> Mapping[str, bytes]:
    files = open_sealed(file, age_keys.identities(identity))
    if not any(name.startswith(f"{RELEASE}/") for name in files):
        raise InputError(f"{file} doesn't hold a run: it has no {RELEASE}/{LABEL}. Seal one with `hushfit seal`.")
    return files


def _openers_for_removal(folder: Path, recipients: list[age_keys.Recipient], identity: Source | None) -> list[Identity]:
    openers = age_keys.identities(identity)
    if not can_open(openers, recipients):
        raise InputError(
            "With --remove you must be able to open the sealed file. Add your own recipient (`hushfit key "
            "--recipient`) with --to, or give a recipient's --identity. Nothing was written."
        )
    for kept in (home(), *([expanded(identity)] if identity else [])):
        if kept.resolve().is_relative_to(folder):
            raise InputError(f"--remove would delete the keys in {kept}. Move them out of the run first.")
    return openers


def _read_all(folder: Path, prefix: str) -> dict[str, bytes]:
    names = list(itertools.islice(walk(folder), MAX_ENTRIES))
    if len({*names, *(str(parent) for name in names for parent in Path(name).parents)}) >= MAX_ENTRIES:
        raise InputError(f"{folder} holds over {MAX_ENTRIES:,} files. Move out what isn't part of the run.")
    files = {}
    for name in names:
        path = folder / name
        if path.is_symlink() or not (path.is_file() or path.is_dir()) or not is_safe_name(prefix + name):
            raise InputError(f"{str(path)!r} is a link, isn't a plain file, or lies too deep. Move it out of the run.")
        if path.is_file():
            files[prefix + name] = Files(folder).read(name)
    return files
