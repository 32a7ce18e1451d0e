"""A server whose certificate is unknown, and a task that lists one word in many ways."""

import contextlib
import socket
import ssl
import threading

from hushfit.device import Device
from hushfit.device.encoding import words_in
from hushfit.device.task import Aggregator
from hushfit.net.certificates import Authority
from hushfit.table_model import texts

from support.devices import SCHEMA, make_task
from support.scripted_aggregators import MemoryStorage, Scripted


def test_an_untrusted_certificate_isnt_taken_for_being_offline(tmp_path):
    (tmp_path / "own.pem").write_text(Authority.create().issue_server("127.0.0.1"))
    (tmp_path / "other.pem").write_text(Authority.create().certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "own.pem")

    def serve():
        for _ in range(3):  # The model is asked of both aggregators, and then the device enrols.
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                tls.wrap_socket(connection, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(10)
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        site = Scripted()
        pair = tuple(
            Aggregator(each, f"{url}/{each}", key * 32, key * 31 + "00") for each, key in (("a", "11"), ("b", "22"))
        )
        site.task = make_task(aggregators=pair, trainer_key=site.task.trainer_key)
        device = Device(site.task, MemoryStorage(), ca_cert=tmp_path / "other.pem")
        device.consent(site.token())
        (server := threading.Thread(target=serve)).start()
        status = device.take_part_now()["status"]
        server.join()
    assert status == "untrusted"


def test_words_that_fold_alike_are_searched_for_once(monkeypatch):
    alike = ["e" + " " * spaces for spaces in range(50)]
    columns = [SCHEMA["columns"][2] | {"name": f"w{len(word)}", "mention": ["note", word]} for word in alike]
    schema = make_task(schema=SCHEMA | {"columns": SCHEMA["columns"] + columns}).plain
    has, searched = texts._has, []
    monkeypatch.setattr(texts, "_has", lambda text, word: searched.append(word) or has(text, word))
    assert words_in({"note": "took vitamin e"}, "note", schema) == set(alike)
    assert searched.count("e") == 1
