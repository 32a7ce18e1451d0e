"""Training on a table, and using the model."""

import json

from command_cases.bench import address, case, port

ROWS = 30_000
RUN = "hushfit.load('run')"


@case("train", ROWS)
def train(bench):
    bench.need("plain", bench.size)
    python = "hushfit.train(frame('plain.csv'), 'left', out='run', audit=False)"
    bench.time("train plain.csv --target left --out run --no-audit", python, note="no audit")


@case("train, audit", 10_000)
def audit(bench):
    bench.need("plain", bench.size)
    bench.time("train plain.csv --target left --out run", "hushfit.train(frame('plain.csv'), 'left', out='run')")
    bench.time("audit run plain.csv", "hushfit.audit_run('run', frame('plain.csv'))")


@case("curve", 3000)
def curve(bench):
    bench.need("plain", bench.size)
    bench.time("curve plain.csv --target left", "hushfit.curve(frame('plain.csv'), 'left')")


@case("inspect, stats, train, predict, explain, mask", 50, "columns of 5,000 rows")
def wide(bench):
    bench.need("wide", bench.size)
    table = "frame('wide.csv')"
    bench.time("inspect wide.csv")
    bench.time("mask wide.csv --no-names --out masked.csv", f"hushfit.mask({table}, names=False)")
    python = f"hushfit.train({table}, 'left', out='run', audit=False)"
    bench.time("train wide.csv --target left --out run --no-audit", python, note="no audit")
    bench.time("predict run wide.csv", f"{RUN}.predict({table})")
    bench.time("explain run wide.csv", f"hushfit.explain({RUN}, {table})", note="rows")
    bench.time("stats wide.csv count --epsilon 1", f"hushfit.stats.count({table}, epsilon=1)", note="count")


@case("inspect, stats", ROWS)
def stats(bench):
    bench.need("households", bench.size)
    table = "frame('households.csv')"
    bench.time("inspect households.csv")
    bench.time("stats households.csv count --epsilon 1", f"hushfit.stats.count({table}, epsilon=1)", note="count")
    bench.time(
        "stats households.csv mean usage --by town --unit account --epsilon 1",
        f"hushfit.stats.mean({table}, 'usage', by='town', unit='account', epsilon=1)",
        note="a mean by group, with a unit",
        by="other",
    )


@case("predict", 100_000)
def predict(bench):
    bench.need("trained")
    bench.need("later", bench.size)
    bench.time("predict run later.csv", f"{RUN}.predict(frame('later.csv'))", note="CSV")
    bench.time("predict run later.parquet", note="Parquet")


@case("evaluate, explain, fake", ROWS)
def new_rows(bench):
    bench.need("trained")
    bench.need("later", bench.size)
    python = "hushfit.evaluate('run', frame('later.csv'), epsilon=1, budget='later')"
    bench.time("evaluate run later.csv --epsilon 1 --budget later", python)
    bench.time("explain run later.csv", f"hushfit.explain({RUN}, frame('later.csv'))", note="rows")
    python = f"hushfit.fake_rows('run', {bench.size}, out='fake.csv')"
    bench.time(f"fake run --rows {bench.size} --out fake.csv", python)


@case("thresholds, explain, export, serve, api-key create, api-key list, api-key revoke")
def model(bench):
    bench.need("trained")
    bench.time("thresholds run --at 0.2", f"{RUN}.at_threshold(0.2)")
    bench.time("explain run --out effects.html", f"hushfit.explain({RUN}, out='effects.html')", note="a page")
    bench.time("export run --out model.onnx", "hushfit.export('run', 'model.onnx')")
    bench.time("api-key create app --scope predict")
    (key,) = json.loads(bench.time("api-key list --json"))
    bench.serve(f"serve run --port {port()}", "Serving", note="a model")
    bench.serve(
        f"serve --chat-upstream http://{address()}/v1 --no-names --port {port()}", "Serving", note="chat", by="chat"
    )
    bench.time(f"api-key revoke {key['id']}")


@case("serve", ROWS)
def serve_stats(bench):
    bench.need("plain", bench.size)
    bench.do("budget create homes --epsilon 3")
    bench.serve(f"serve --data plain.csv --budget homes --stats-epsilon 0.5 --port {port()}", "Serving", note="stats")


@case(
    "encrypted publish, encrypted keys, encrypted encrypt, encrypted evaluate, encrypted decrypt, encrypted predict",
    200,
)
def encrypted(bench):
    bench.need("trained")
    bench.need("later", bench.size)
    bench.time("encrypted publish run --out offer", f"hushfit.EncryptedHost({RUN}).check()")
    if bench.python:  # The Python form writes no offer.
        bench.do("encrypted publish run --out offer")
    bench.time("encrypted keys offer --secret secret --public public")
    bench.time("encrypted encrypt secret later.csv --out request")
    bench.time("encrypted evaluate run public request --out reply")
    bench.time("encrypted decrypt secret request reply")
    bench.environment["HUSHFIT_API_KEY"] = bench.do("api-key create client --scope predict")
    bench.behind(f"serve run --encrypted --detail exact --port {(number := port())}").until("Serving")
    python = f"""
host = hushfit.EncryptedHost({RUN})
client = hushfit.EncryptedClient(host.offer)
requests = list(client.encrypt(frame('later.csv')))
client.decrypt(requests, map(host.evaluator(client.public_keys), requests))
"""
    bench.time(f"encrypted predict http://127.0.0.1:{number} later.csv", python, note="both sides in Python")
