"""Three sites and their hub."""

import shutil

from command_cases.bench import address, case

SITES = ("north", "south", "west")
ROWS = 5000
_FILES = " ".join(f"{site}.csv" for site in SITES)
_FRAMES = f"[frame(site + '.csv') for site in {SITES}]"
_JOB = """
format = 1
purpose = "Keep customers"
target = "left"
positive = "yes"
epsilon = 1
unit = "row"

[columns]
usage = { bounds = [0, 20000] }
calls = { bounds = [0, 10] }
tariff = { categories = ["fixed", "variable", "night", "prepaid"] }
left = { categories = ["no", "yes"] }
"""


@case("federate simulate, federate simulate-stats", ROWS, "rows a site")
def federate_simulate(bench):
    bench.need("sites", bench.size)
    python = f"hushfit.federate.simulate({_FRAMES}, 'left', epsilon=1, out='run', audit=False)"
    bench.time(f"federate simulate {_FILES} --target left --epsilon 1 --out run --no-audit", python, note="no audit")
    python = f"hushfit.federate.simulate_stats({_FRAMES}, 'mean usage', epsilon=1)"
    bench.time(f"federate simulate-stats {_FILES} --statistic 'mean usage' --epsilon 1", python)


def _start_hub(bench):
    bench.do(f"federate init . --trial {' '.join(SITES)} --hub {address()}")
    bench.need("sites", bench.size)
    bench.behind("federate hub hub").until("is listening")


@case("federate join, federate train", ROWS, "rows a site")
def federate_join(bench):
    _start_hub(bench)
    command = "federate join {0} {0}.csv --epsilon 1 --out {0}-run"
    python = "hushfit.federate.join('north', frame('north.csv'), epsilon=1, out='north-run')"
    sites = [bench.start(command.format("north"), python, by="north")]
    sites += [bench.behind(command.format(site), by=site) for site in SITES[1:]]
    python = "hushfit.federate.train('hub', 'left', epsilon=1, out='run')"
    bench.time("federate train hub --target left --epsilon 1 --out run", python)
    for site in sites:
        site.wait()


@case(
    "federate approve, federate approvals, federate serve, federate status, federate stats, federate evaluate, "
    "federate quality",
    ROWS,
    "rows a site",
)
def federate_serve(bench):
    _start_hub(bench)
    bench.write("job.toml", _JOB)
    command = "federate approve {0} {0}.csv --job job.toml --kind stats --kind train --kind evaluate"
    python = "hushfit.federate.approve('north', 'north.csv', job='job.toml', kind=['stats', 'train', 'evaluate'])"
    bench.time(command.format("north"), python, by="north")
    bench.time("federate approvals north", "hushfit.federate.approvals('north')", by="north")
    bench.serve("federate serve north", "Connected", by="north")
    for site in SITES[1:]:
        bench.do(command.format(site), by=site)
    for service in [bench.behind(f"federate serve {site}", by=site) for site in SITES]:
        service.until("Connected")
    bench.time("federate status hub", "hushfit.federate.status('hub')")
    python = "hushfit.federate.stats('hub', 'mean usage', by='tariff', job='job.toml', epsilon=0.5)"
    bench.time("federate stats hub mean usage --by tariff --job job.toml --epsilon 0.5", python)
    bench.do("federate train hub --job job.toml --out run")
    python = "hushfit.federate.evaluate('hub', 'run', job='job.toml', epsilon=0.5)"
    bench.time("federate evaluate hub run --job job.toml --epsilon 0.5", python)
    python = "hushfit.federate.quality('run', frame('north.csv'), job='job.toml', everyone=True)"
    bench.time("federate quality run north.csv --job job.toml --everyone", python, by="north")


@case(
    "federate init, federate invite, federate hub, federate enrol, federate members, federate rotate, "
    "federate confirm, federate remove, federate cancel"
)
def federate_members(bench):
    bench.time(f"federate init trial --trial {' '.join(SITES)} --hub {address()}")
    bench.time(f"federate invite hub {' '.join(SITES)} --hub {address()}")
    bench.serve("federate hub hub", "is listening")
    bench.behind("federate hub hub").until("is listening")
    # With nobody at the keyboard, each stops at the question, and comes back with the answer.
    shutil.copytree(bench.folder / "hub/invitations", bench.folder / "sent")
    command = "federate enrol {0} sent/{0}.json"
    asked = [bench.behind(command.format(site)) for site in SITES]
    (fingerprint,) = {process.wait(2).printed for process in asked}
    for site in SITES:
        (bench.time if site == "north" else bench.do)(f"{command.format(site)} --fingerprint '{fingerprint}'")
    bench.time("federate members north")
    fingerprint = bench.time("federate rotate south")
    bench.time(f"federate confirm north --fingerprint '{fingerprint}'")
    bench.time("federate remove hub west")
    bench.time("federate cancel hub")
