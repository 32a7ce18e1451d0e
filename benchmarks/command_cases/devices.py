"""Learning on phones. device_learning.py and device_proofs.py have the cost of a crowd's real uploads."""

import shlex

from command_cases.bench import address, case, port

_FORM = """
[columns]
usage = { bounds = [0, 20000] }
calls = { bounds = [0, 10] }
tariff = { categories = ["fixed", "variable", "night", "prepaid"] }
left = { categories = ["no", "yes"] }
"""
_OPERATORS = ("north", "south")


def _task(bench, timed):
    bench.write("form.toml", _FORM)
    for operator in _OPERATORS:
        command = f"device keys --name {operator} --url http://{address()} --out {operator}.json"
        (bench.time if timed and operator == "north" else bench.do)(command, by=operator)
    command = "device init form.toml --target left --epsilon 1 --maker Supplier --purpose Retention --out task.json"
    command += " --aggregator north.json --aggregator south.json"
    python = """
hushfit.device.init(
    'form.toml', 'left', epsilon=1, maker='Supplier', purpose='Retention', out='task.json',
    aggregators=['north.json', 'south.json'],
)
"""
    bench.time(command, python) if timed else bench.do(command)


@case("device simulate", 3000, "devices")
def device_simulate(bench):
    bench.need("plain", bench.size)
    bench.write("form.toml", _FORM)
    python = "hushfit.device.simulate(frame('plain.csv'), 'left', schema='form.toml', out='run', audit=False)"
    command = "device simulate plain.csv --target left --schema form.toml --out run --no-audit"
    bench.time(command, python, note="no audit")


@case("device tokens", 10_000, "tokens")
def device_tokens(bench):
    _task(bench, timed=False)
    bench.time(f"device tokens task.json --count {bench.size} --out tokens.txt")


@case("device keys, device init, device serve, device aggregate, device train")
def device(bench):
    _task(bench, timed=True)
    runtime = f"--runtime {shlex.quote(str(bench.shared.runtime))}" if bench.shared.runtime else ""
    bench.serve(f"device serve task.json --port {port()} {runtime}", "Serving")
    command = "device aggregate task.json --budget users"
    bench.serve(command, "Aggregating at", by="north")
    for aggregator in [bench.behind(command, by=operator) for operator in _OPERATORS]:
        aggregator.until("Aggregating at")
    python = "hushfit.device.train('task.json', out='run', round_seconds=0.1)"
    bench.time("device train task.json --out run --round-seconds 0.1", python, note="rounds of 0.1 s with no uploads")
