import json
import re
import shutil
import ssl
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from hushfit import InputError
from hushfit.net.certificates import Authority
from hushfit.serving import inference_log, predictor
from hushfit.serving.api_keys import ApiKeys
from hushfit.serving.gate import Window
from hushfit.serving.server import serve
from hushfit.serving.settings import Settings

from support.servers import ROW, STORED_RUN, bearer, served

SECRET = "Zebulon"


def predict(client, token=None, rows=1):
    return client.post("/v1/predict", json={"rows": [ROW] * rows}, headers=token and bearer(token))


def stored_bytes(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_keys_work_and_stop_working_without_a_restart(home):
    with served(run=STORED_RUN) as client:
        token, for_stats = ApiKeys().create(), ApiKeys().create(scopes=["stats"])
        forged = token[:-64] + "0" * 64
        assert [predict(client, each).status_code for each in (token, for_stats, forged, "x")] == [200, 403, 401, 401]
        assert token[-64:].encode() not in stored_bytes(home)
        ApiKeys().revoke(token.split("_")[1])
        assert predict(client, token).status_code == 401


def test_the_command_creates_lists_and_revokes_keys(cli):
    def api_key(*words):
        return cli("api-key", *words, check=True).out

    token = api_key("create", "ward", "--scope", "chat", "--rate-limit", "5").strip()
    [key] = json.loads(api_key("list", "--json"))
    assert (key["name"], key["scopes"], ApiKeys().find(token).rate_limit) == ("ward", ["chat"], 5)
    assert key["id"] in api_key("list")
    for words in (["create", "--scope", "all"], ["revoke", "../x"]):
        with pytest.raises(InputError):
            api_key(*words)
    api_key("revoke", key["id"])
    assert ApiKeys().find(token) is None


def test_keys_made_in_the_same_second_are_listed_oldest_first():
    made = [ApiKeys().create().split("_")[1] for _ in range(12)]
    assert [key.id for key in ApiKeys().all()] == made


def test_every_route_but_health_needs_a_key_and_the_description_is_whole():
    with served(run=STORED_RUN, chat_upstream="http://127.0.0.1/unused", no_names=True) as client:
        del client.headers["Authorization"]
        described = client.get("/openapi.json")
        for path, methods in described.json()["paths"].items():
            for method in methods:
                assert client.request(method, path, content="{").status_code == (200 if path == "/health" else 401)
        assert client.get("/docs").status_code == 404
    referred = set(re.findall(r'#/components/schemas/([^"]+)', described.text))
    assert "Prediction" in referred and referred <= set(described.json()["components"]["schemas"])
    chat = described.json()["paths"]["/v1/chat/completions"]["post"]["requestBody"]["content"]["application/json"]
    assert {"messages", "tools"} <= set(chat["schema"]["properties"])


def test_exactly_the_limit_passes_under_concurrency_and_rows_count():
    with served(run=STORED_RUN, rate_limit=40) as client, ThreadPoolExecutor(16) as pool:
        assert predict(client, rows=15).status_code == 200
        replies = list(pool.map(lambda _: predict(client), range(80)))
        assert Counter(reply.status_code for reply in replies) == {200: 25, 429: 55}
        assert 1 <= int(predict(client).headers["Retry-After"]) <= 60
        other = ApiKeys().create(rate_limit=10)
        assert [predict(client, other, rows).status_code for rows in (11, 6, 4, 2, 1)] == [413, 200, 429, 200, 429]


def test_the_window_slides_and_says_when_there_will_be_room():
    now = 0
    window = Window(lambda: now)
    assert window.take(4, 10)
    now = 30
    assert window.take(6, 10) and not window.take(1, 10)
    assert (window.wait(4, 10), window.wait(5, 10)) == (30, 60)
    now = 60
    assert not window.take(5, 10) and window.take(4, 10)


def test_bad_requests_are_refused_without_being_quoted():
    cases = [
        (413, iter([SECRET.encode() * 100] * 10)),
        (413, SECRET * 1000),
        (413, json.dumps({"rows": [ROW] * 4})),
        (413, json.dumps({"row": ROW | {"ward": SECRET * 200}})),
        (400, '{"row": ' + SECRET),
        (400, "[" * 3000),
        (400, '{"row": {"age": NaN}}'),
        (422, json.dumps({SECRET: 1})),
        (422, json.dumps({"rows": SECRET})),
        (422, json.dumps({"rows": []})),
        (422, json.dumps({"row": {SECRET: 1}})),
        (422, json.dumps({"row": ROW | {"ward": [SECRET]}})),
    ]
    with served(run=STORED_RUN, max_body_bytes=4000, max_rows=3) as client:
        replies = [(status, client.post("/v1/predict", content=body)) for status, body in cases]
        replies += [(422, client.get(f"/v1/log?limit={SECRET}")), (404, client.get(f"/{SECRET}"))]
    for status, reply in replies:
        assert reply.status_code == status and reply.json()["error"]["message"] and SECRET not in reply.text


def test_the_text_of_a_crash_reaches_neither_caller_nor_log(monkeypatch, caplog):
    monkeypatch.setattr(predictor, "objects_text", lambda *_: int(SECRET))
    with served(run=STORED_RUN) as client:
        reply = predict(client)
    assert reply.status_code == 500 and "ValueError" in caplog.text and SECRET not in reply.text + caplog.text


def test_callers_read_and_erase_only_their_own_entries(home):
    with served(run=STORED_RUN) as client:
        other = ApiKeys().create()
        first, second = (client.post("/v1/predict", json={"row": ROW | {"ward": SECRET}}).json()["id"] for _ in "12")
        theirs = predict(client, other, rows=3).json()["id"]
        assert [entry["id"] for entry in client.get("/v1/log").json()["entries"]] == [second, first]
        assert first.encode() in stored_bytes(home) and SECRET.encode() not in stored_bytes(home)
        assert client.delete(f"/v1/log/{theirs}").status_code == 404
        assert client.delete(f"/v1/log/{first}").json() == client.delete("/v1/log").json() == {"erased": 1}
        assert first.encode() not in stored_bytes(home) and second.encode() not in stored_bytes(home)
        [entry] = client.get("/v1/log", headers=bearer(other)).json()["entries"]
        assert (entry["id"], entry["route"], entry["rows"], entry["status"]) == (theirs, "predict", 3, 200)


def test_entries_past_the_count_or_the_age_are_deleted(home, monkeypatch):
    monkeypatch.setattr(inference_log, "MOST_ENTRIES_A_KEY", 2)
    with served(run=STORED_RUN) as client:
        ids = [predict(client).json()["id"].encode() for _ in range(3)]
    assert [each in stored_bytes(home) for each in ids] == [False, True, True]
    with served(run=STORED_RUN, log_days=1e-9):
        assert ids[2] not in stored_bytes(home)


def test_a_stored_key_and_log_still_work(home):
    shutil.copytree(STORED_RUN.parent / "serving-1/serving", home / "serving")
    token = f"hushfit_{'ab' * 6}_{'ab' * 32}"
    with served(run=STORED_RUN, log_days=1e5) as client:
        assert [entry["rows"] for entry in client.get("/v1/log", headers=bearer(token)).json()["entries"]] == [2]


def test_another_host_is_refused_without_tls():
    with pytest.raises(InputError, match="--behind-tls-proxy"):
        serve(Settings(run=STORED_RUN, host="0.0.0.0"))


def test_the_command_makes_a_first_key_speaks_tls_and_loads_no_torch(tmp_path):
    authority, identity = Authority.create(), tmp_path / "server.pem"
    identity.write_text(authority.issue_server("127.0.0.1"))
    without_torch = "import sys; sys.modules['torch'] = None; from hushfit.cli.main import main; main()"
    command = [sys.executable, "-c", without_torch, "serve", STORED_RUN, "--port", "0"]
    command += ["--tls-cert", identity, "--tls-key", identity]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            token = server.stdout.readline().strip()
            url = re.search(r"https://\S+", server.stderr.readline() + server.stderr.readline())[0]
            trusted = ssl.create_default_context(cadata=authority.certificate)
            with httpx.Client(base_url=url, verify=trusted, trust_env=False, params={"q": SECRET}) as client:
                assert predict(client, token).status_code == 200
        finally:
            server.terminate()
        assert SECRET not in server.stderr.read() + server.stdout.read()
