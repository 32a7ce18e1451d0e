"""The app's downloads, its bundle, and `device serve`."""

import dataclasses
import datetime
import gzip
import hashlib
import json
import signal
import ssl
import subprocess
import sys

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hushfit.device.app import downloads
from hushfit.device.app.modules import files_needed_by
from hushfit.errors import InputError, PeerError, VerificationError

from support.devices import make_task
from support.phone_app import bundle, plain_host, runtime_folder, serving, site_for


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A pinned file on a host of our own, that host's folder, and the requests that it got."""
    monkeypatch.setattr(downloads, "cache_folder", lambda: tmp_path / "cache")
    (folder := tmp_path / "registry").mkdir()
    (folder / "part.tgz").write_bytes(b"genuine")
    with plain_host(folder) as (url, requests):
        yield downloads.Pinned(f"{url}part.tgz", 7, hashlib.sha256(b"genuine").hexdigest()), folder, requests


@pytest.fixture
def task_file(tmp_path):
    (tmp_path / "task.json").write_bytes(make_task().to_json())
    return tmp_path / "task.json"


def test_a_download_is_announced_and_made_once_unless_the_copy_is_damaged(registry, tmp_path, capsys):
    pinned, _, requests = registry
    assert downloads.obtain(pinned) == downloads.obtain(pinned) == b"genuine"
    assert len(requests) == 1 and pinned.url in capsys.readouterr().err
    (tmp_path / "cache" / "part.tgz").write_bytes(b"genuine, and more")
    assert downloads.obtain(pinned) == b"genuine" and len(requests) == 2


def test_a_wrong_or_absent_download_is_refused_and_not_kept(registry, tmp_path):
    pinned, folder, _ = registry
    (folder / "part.tgz").write_bytes(b"altered")
    with pytest.raises(VerificationError, match="SHA-256"):
        downloads.obtain(pinned)
    (folder / "part.tgz").unlink()
    with pytest.raises(PeerError, match="--runtime"):
        downloads.obtain(pinned)
    assert not (tmp_path / "cache").exists()


def test_with_a_folder_nothing_is_downloaded(registry, tmp_path):
    pinned, folder, requests = registry
    assert downloads.obtain(pinned, folder) == b"genuine"
    with pytest.raises(InputError, match=pinned.url):
        downloads.obtain(pinned, tmp_path)
    (tmp_path / "part.tgz").write_bytes(b"altered")
    with pytest.raises(VerificationError):
        downloads.obtain(pinned, tmp_path)
    assert not requests


def test_the_bundle_has_the_devices_code_and_no_servers():
    files = files_needed_by("hushfit.device.app.bridge")
    assert {"hushfit/__init__.pyi", "hushfit/device/vdaf/prio3.py", "hushfit/redact/cues/words.toml"} <= set(files)
    assert not [name for name in files if {"aggregator", "ledger", "cli", "learning"} & set(name.split("/"))]


def test_the_whole_site_is_under_12_mb_with_its_licences():
    files = site_for(make_task()).files
    # The page loads the scripts, and the service worker loads them again.
    assert sum(len(content) * (1 if name.endswith(".bin") else 2) for name, content in files.items()) < 12e6
    for words in (b"Mozilla Public License", b"NumPy Developers", b"==== phonenumbers", b"==== lazy_loader"):
        assert words in files["licences.txt"]
    assert b"numpy/random/" not in gzip.decompress(bundle().packed["library"])[:100_000]


def test_the_server_sets_the_policy_and_no_cookie_and_gives_out_only_the_site():
    with serving(make_task()) as url, httpx.Client(base_url=url, trust_env=False) as client:
        page = client.get("")
        policy = dict(part.split(" ", 1) for part in page.headers["content-security-policy"].split("; "))
        assert policy["connect-src"] == "'self' http://127.0.0.1:8701/ http://127.0.0.1:8702/"
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert page.headers["cache-control"] == "no-store" and "set-cookie" not in page.headers
        assert client.get("python/pyodide.asm.js").content == bundle().scripts["pyodide.asm.js"]
        assert client.head("app.json").status_code == 200
        assert [client.get(path).status_code for path in ("site.py", "%2e%2e/site.py", "python/")] == [404] * 3
        assert client.post("", content=b"x").status_code == 405


def test_out_writes_the_same_site_and_overwrites_nothing(cli, task_file, tmp_path):
    words = ("device", "serve", task_file, "--out", tmp_path / "site", "--runtime", runtime_folder())
    assert cli(*words, "--poll-seconds", "1").status == 0
    files = (path for path in (tmp_path / "site").rglob("*") if path.is_file())
    written = {path.relative_to(tmp_path / "site").as_posix(): path.read_bytes() for path in files}
    assert b"frame-ancestors" in written.pop("_headers")
    assert written == site_for(task_file).files
    again = cli(*words)
    assert again.status == 2 and "already exists" in again.err


def test_another_task_is_another_version():
    one, other = (site_for(make_task(id=digit * 32)).files for digit in "01")
    assert json.loads(one["app.json"])["version"] != json.loads(other["app.json"])["version"]
    assert {name for name in one if one[name] != other[name]} == {"app.json", "service-worker.js"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--host", "0.0.0.0"], "https://"),
        (["--tls-cert", "a.pem"], "go together"),
        (["--port", "70000"], "--port"),
        (["--poll-seconds", "nan"], "--poll-seconds"),
        (["--out", "site", "--port", "0"], "serves nothing"),
        (["--port", "0", "--runtime", "nowhere"], "Save it there"),
    ],
)
def test_bad_options_are_refused(cli, task_file, options, words):
    refused = cli("device", "serve", task_file, *options)
    assert refused.status == 2 and words in " ".join(refused.err.split())


def test_an_aggregator_that_no_policy_can_name_is_refused():
    leader, helper = make_task().aggregators
    with pytest.raises(InputError, match="host name"):
        site_for(make_task(aggregators=(leader, dataclasses.replace(helper, url="http://[::1]:8702"))))


def test_the_command_serves_by_tls_and_logs_no_visit(task_file, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "cert").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    command = [sys.executable, "-m", "hushfit", "device", "serve", task_file, "--runtime", runtime_folder()]
    command += ["--host", "localhost", "--port", "0", "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for word in server.stderr.readline().split() if word.startswith("https://"))
            trust = ssl.create_default_context(cafile=tmp_path / "cert")
            assert "<html" in httpx.get(f"{url}?planted", verify=trust, trust_env=False).text
        finally:
            server.send_signal(signal.SIGINT)
        assert "planted" not in server.stderr.read()
