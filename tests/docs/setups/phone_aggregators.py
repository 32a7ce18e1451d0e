"""The page for an aggregator's operator. The set-up plays the maker and the other operator."""

from pathlib import Path

from hushfit.device.aggregator.keys import read_card
from hushfit.device.task import Aggregator
from hushfit.net.certificates import Authority

from support.devices import make_task


def phone_aggregators(walk):
    walk.run("device keys")
    helper = Aggregator("Example Trust", f"http://127.0.0.1:{walk.ports['8702']}", "22" * 32, "55" * 32)
    Path("task.json").write_bytes(make_task(aggregators=(read_card("university.json"), helper)).to_json())
    identity = Authority.create().issue_server("127.0.0.1")
    for name in ("chain.pem", "key.pem"):
        Path(name).write_text(identity)
    assert "Starting charges ε = 1" in walk.run("--dry-run").said
    walk.stop(walk.start("--tls-cert", ready="Aggregating at https://"))
