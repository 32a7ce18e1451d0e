"""Making the folders of a hub and its sites, and pinning a federation at a site."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from hushfit.errors import InputError, VerificationError
from hushfit.federated.transport.deployment.changes import ChangeLog, History, HubIdentity
from hushfit.federated.transport.deployment.folders import (
    CARD,
    CHANGES,
    FEDERATION,
    HUB_KEY,
    HUB_KEY_FORMAT,
    SITE_KEYS,
    HubFolder,
    SiteFolder,
    new_folder,
    read_site_keys,
    site_number,
    write_changes,
)
from hushfit.federated.transport.deployment.records import Card, Federation, SiteKeys, read_fingerprint
from hushfit.net.address import Address
from hushfit.net.certificates import Authority
from hushfit.system.files import create_file
from hushfit.system.paths import expanded

TRIAL_HUB = "hub"


def create_site(path: Path, name: str) -> Path:
    """Makes a site's folder and keys, and returns where its card is."""
    return _write_site(path, SiteKeys.generate(name)) / CARD


def create_hub(path: Path, address: str, cards: Sequence[Path]) -> HubFolder:
    hub, key = new_hub_identity(address)
    return _write_hub(path, Federation.of(hub.address, hub.authority, [Card.read(card) for card in cards]), key)


def accept(path: Path, offered: Path, fingerprint: str) -> SiteFolder:
    """Pins a federation at a site. The caller owes a fingerprint that every listed site has confirmed directly."""
    federation = Federation.read(offered)
    if read_fingerprint(fingerprint) != federation.fingerprint:
        raise VerificationError(
            f"{offered} doesn't have that fingerprint, so it isn't the file that the other sites hold. Check the "
            "digits with them, and ask the coordinator for the file again."
        )
    return pin(expanded(path), History.of(federation))


def pin(folder: Path, history: History) -> SiteFolder:
    """Has a site trust a federation whose fingerprint its operator has confirmed."""
    origin = history.versions[0]
    if not history.changes and (folder / CHANGES).exists():  # Accepting a federation again mustn't undo its changes.
        with contextlib.suppress(VerificationError):
            history = history.followed_by(ChangeLog.read(folder / CHANGES).changes)
    site_number(read_site_keys(folder).card, history.federation)
    if not (folder / FEDERATION).exists():
        if history.changes:
            write_changes(folder, history)
        else:
            (folder / CHANGES).unlink(missing_ok=True)  # That of a federation which the site has left.
        origin.write(folder / FEDERATION)
    elif Federation.read(folder / FEDERATION) != origin:
        raise another_federation(folder)
    return SiteFolder.open(folder)


def another_federation(folder: Path) -> InputError:
    return InputError(f"{folder} has accepted another federation. To leave that one, delete {folder / FEDERATION}.")


def create_trial(path: Path, names: Sequence[str], address: str) -> tuple[HubFolder, list[SiteFolder]]:
    """Makes the folders of a hub and its sites, side by side. Whoever holds them all can play any site."""
    for name in names:
        if not re.fullmatch(r"\w[\w. -]{0,59}", name) or name.casefold() == TRIAL_HUB:
            raise InputError(f"{name!r} can't name a site's folder. Use letters, digits and dashes, and not 'hub'.")
    all_keys = [SiteKeys.generate(name) for name in names]
    hub, key = new_hub_identity(address)
    federation = Federation.of(hub.address, hub.authority, [keys.card for keys in all_keys])
    root = new_folder(path)
    for keys in all_keys:
        federation.write(_write_site(root / keys.name, keys) / FEDERATION)
    return _write_hub(root / TRIAL_HUB, federation, key), [SiteFolder.open(root / name) for name in names]


def new_hub_identity(address: str) -> tuple[HubIdentity, bytes]:
    """What the sites pin of a hub, and the content of its secret key file.

    The authority's key signs the hub's certificate and is then forgotten.
    """
    host = Address.parse(address).host
    if host in ("0.0.0.0", "::"):
        raise InputError(f"Sites can't connect to {host}. Give --hub the name or address by which they reach you.")
    authority = Authority.create()
    key = f"{HUB_KEY_FORMAT}\n{authority.issue_server(host)}".encode()
    return HubIdentity(address=address, authority=authority.certificate), key


def _write_site(path: Path, keys: SiteKeys) -> Path:
    folder = new_folder(path)
    keys.write(folder / SITE_KEYS)
    keys.card.write(folder / CARD)
    return folder


def _write_hub(path: Path, federation: Federation, key: bytes) -> HubFolder:
    folder = new_folder(path)
    create_file(folder / HUB_KEY, key)
    federation.write(folder / FEDERATION)
    return HubFolder.open(folder)
