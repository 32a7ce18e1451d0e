import tempfile

import cbor2
import numpy as np
import pytest

from hushfit.encrypted import Client, Dense, ckks, compile_layers, messages
from hushfit.errors import InputError, ProtocolError
from hushfit.system.memory_file import memory_file

pytest.importorskip("tenseal")

RANDOM = np.random.default_rng(0)
FIRST, LAST = RANDOM.normal(size=(5, 12)), RANDOM.normal(size=(3, 5))
ROWS = RANDOM.uniform(1, 2, size=(37, 12))
EXPECTED = (ROWS @ FIRST.T) ** 2 @ LAST.T


def compiled(last=LAST):
    return compile_layers([Dense(FIRST), "square", Dense(last)], (1, 2), rows_per_ciphertext=16)


@pytest.fixture(scope="module")
def plan():
    return compiled()


@pytest.fixture(scope="module")
def client(plan):
    return Client(plan.public)


@pytest.fixture(scope="module")
def server(plan, client):
    return plan.server(client.public_keys)


def altered(content, kind, **changes):
    return messages.write(messages.read(content, kind).model_copy(update=changes))


@pytest.mark.parametrize("part", [0, slice(1), slice(16), slice(None)])
def test_rows_come_back_in_order_and_in_shape(client, server, part):
    found = client.decrypt(server.evaluate(client.encrypt(ROWS[part].tolist())))
    np.testing.assert_allclose(found, EXPECTED[part], rtol=0, atol=1e-3, strict=True)


def test_saved_key_and_recompiled_plan_carry_on(plan, client):
    restored = Client(plan.public, client.secret_key)
    reply = compiled().server(restored.public_keys).evaluate(client.encrypt(ROWS[0]))
    np.testing.assert_allclose(restored.decrypt(reply), EXPECTED[0], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "row", [[7.654321] * 12, [np.nan] * 12, [1.5] * 11, ["7.654321x"] * 12, [1j] * 12, [], np.empty((0, 12)), None]
)
def test_bad_rows_are_refused_without_being_quoted(client, row):
    with pytest.raises(InputError) as refusal:
        client.encrypt(row)
    assert "7.65" not in str(refusal.value)


def test_requests_are_independent_of_the_row(plan, client):
    """Only the ciphertexts differ, and their coefficients are uniform."""
    scheme = ckks.CkksScheme(messages.read(plan.public, messages.Public))
    requests = [messages.read(client.encrypt([value] * 12), messages.Request) for value in (1, 1, 2)]
    assert requests[0].ciphertexts != requests[1].ciphertexts
    for request in requests:
        assert request.model_dump(exclude={"ciphertexts"}) == requests[0].model_dump(exclude={"ciphertexts"})
        (content,) = request.ciphertexts
        assert len(content) == len(requests[0].ciphertexts[0])
        body = scheme.load("Ciphertext", content).dyn_array()
        share = np.array([body[index] for index in range(plan.ring)]) / scheme.divisor(1, 1)
        counts = np.histogram(share, bins=8, range=(0, 1))[0]
        assert np.abs(counts - plan.ring / 8).max() < 7 * np.sqrt(plan.ring / 8)


def test_public_bytes_hold_no_secret(plan, client):
    secret = messages.read(client.secret_key, messages.Secret).secret
    shown = plan.public + client.public_keys + client.encrypt(ROWS[0])
    assert not any(secret[start : start + 32] in shown for start in range(1000, len(secret) - 32, 20000))
    assert not any(weight.tobytes() in plan.public for weight in [*FIRST.flat, *LAST.flat])


def test_spare_slots_hold_only_zeros_and_copies(plan, client, server):
    scheme = ckks.CkksScheme(messages.read(plan.public, messages.Public))
    holder = ckks.KeyHolder(scheme, messages.read(client.secret_key, messages.Secret).secret)
    (content,) = messages.read(server.evaluate(client.encrypt(ROWS[0])), messages.Reply).ciphertexts
    slots = holder.decrypt(content)
    assert np.abs(slots[:, None] - [0, *EXPECTED[0]]).min(axis=1).max() < 1e-3


def test_keys_need_no_shared_folder(plan, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delattr("os.memfd_create", raising=False)
    with memory_file() as path:
        assert path.parent.stat().st_mode & 0o077 == 0
    assert plan.client(plan.client().secret_key).encrypt(ROWS[0])
    assert not list(tmp_path.iterdir())


def test_another_key_is_refused(plan, client, server):
    other, reply = plan.client(), server.evaluate(client.encrypt(ROWS[0]))
    with pytest.raises(ProtocolError, match="another client"):
        server.evaluate(other.encrypt(ROWS[0]))
    with pytest.raises(ProtocolError, match="another client"):
        other.decrypt(reply)
    with pytest.raises(ProtocolError, match="can't give"):
        other.decrypt(altered(reply, messages.Reply, key=messages.read(other.secret_key, messages.Secret).key))


def test_another_model_of_the_same_shape_is_refused(client, server):
    other = compiled(-LAST)
    for attempt in (
        lambda: other.server(client.public_keys),
        lambda: other.client(client.secret_key),
        lambda: server.evaluate(other.client().encrypt(ROWS[0])),
    ):
        with pytest.raises(ProtocolError, match="another model"):
            attempt()


def test_bad_requests_are_refused_and_the_server_carries_on(client, server):
    request = client.encrypt(ROWS[0])
    reply = server.evaluate(request)
    damaged = bytearray(request)
    damaged[len(request) // 2] ^= 1
    (content,) = messages.read(request, messages.Request).ciphertexts
    for bad in (
        b"",
        b"nonsense",
        request[:-9],
        damaged,
        reply,
        cbor2.dumps(cbor2.loads(request) | {"format": 2}),
        altered(request, messages.Request, rows=17, alone=False),
        altered(request, messages.Request, ciphertexts=[b"nonsense"]),
        altered(request, messages.Request, ciphertexts=[content[:1000]]),
        altered(request, messages.Request, ciphertexts=messages.read(reply, messages.Reply).ciphertexts),
    ):
        with pytest.raises(ProtocolError):
            server.evaluate(bad)
    np.testing.assert_allclose(client.decrypt(server.evaluate(request)), EXPECTED[0], rtol=0, atol=1e-3)


def test_bad_keys_are_refused(plan, client):
    keys = messages.read(client.public_keys, messages.Keys)
    swapped = [{"rotation": keys.relinearisation}, {"relinearisation": keys.rotation}]
    for changes in ({"rotation": None}, {"relinearisation": b"nonsense"}, *swapped):
        with pytest.raises(ProtocolError):
            plan.server(altered(client.public_keys, messages.Keys, **changes))
    with pytest.raises(ProtocolError, match="secret"):
        plan.server(client.secret_key)


def test_client_refuses_weak_parameters(plan):
    with pytest.raises(ProtocolError, match="128-bit"):
        Client(altered(plan.public, messages.Public, ring=8192, prime_bits=[60] * 5))
