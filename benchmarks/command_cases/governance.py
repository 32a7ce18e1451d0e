"""Planning, evidence, the ledger and erasure."""

import json

from command_cases.bench import case


@case("advise, key")
def planning(bench):
    bench.time(
        "advise --attacker recipient --movement pooled --cost low --sensitivity health",
        "hushfit.advise(['recipient'], 'pooled', 'low', 'health')",
    )
    bench.time("key")


@case("calculate", 2000, "steps")
def calculate(bench):
    python = f"hushfit.calculate(epsilon=2, rate=0.004, steps={bench.size})"
    bench.time(f"calculate --epsilon 2 --rate 0.004 --steps {bench.size}", python)


@case("report, verify, seal, unseal, recipient, revoke")
def evidence(bench):
    bench.need("trained")
    bench.write("me.txt", bench.do("key --recipient"))
    bench.time("verify run", "hushfit.verify_run('run')")
    bench.time("report run --law gdpr", "hushfit.report('run', laws=['gdpr'])")
    bench.time("seal run --to me.txt", "hushfit.seal('run', ['me.txt'])")
    bench.time("unseal run.age --out opened", "hushfit.unseal('run.age', 'opened')")
    bench.time("recipient run Regulator", "hushfit.record_recipient('run', 'Regulator')")
    bench.time("revoke run --reason Mistaken", "hushfit.revoke('run', 'Mistaken')")


@case("erase", 30_000)
def erase(bench):
    bench.need("households", bench.size)
    bench.do("stats households.csv count --unit account --epsilon 1")
    python = "hushfit.erase(frame('households.csv'), 'account', open('ids.txt').read().split())"
    bench.time("erase households.csv --column account --ids ids.txt --out kept.csv", python)


@case("stats, erase, budget list, budget show, budget log, budget verify, inventory, inventory set", 20, "budgets")
def ledger(bench):
    bench.need("budgets", bench.size)
    bench.need("households", 30_000)
    python = "hushfit.stats.count(frame('households.csv'), epsilon=1, budget='homes')"
    bench.time("stats households.csv count --epsilon 1 --budget homes", python, note="a count of 30,000 rows")
    bench.time("erase households.csv --column account --ids ids.txt --out kept.csv", note="from 30,000 rows")
    for command in ("budget list", "budget show homes", "budget log homes", "budget verify"):
        bench.time(command)
    bench.time("inventory set homes --owner Billing", "hushfit.set_inventory('homes', owner='Billing')")
    bench.time("inventory", "hushfit.inventory()")
    bench.time("erase --wipe --budget homes --yes", "hushfit.wipe('homes')", note="a wipe")


@case(
    "budget create, budget plan, budget member add, budget member list, budget member remove, budget rules, "
    "budget requests, budget approve, budget extend, budget allow-reuse, budget start-afresh"
)
def team(bench):
    bench.need("plain", 3000)
    bench.introduce("tom")
    bench.time("budget plan --runs 12 --epsilon 3")
    bench.environment["HUSHFIT_LEDGER"] = f"sqlite:///{bench.folder}/team.sqlite"
    bench.time("budget create homes --epsilon 3")
    bench.time("budget member add homes --key tom.pem --name tom --role trainer")
    bench.time("budget member list homes")
    bench.time("budget rules homes --approval-above 1")
    bench.do("stats plain.csv count --epsilon 2 --budget homes", by="tom", status=3)
    (request,) = json.loads(bench.time("budget requests --json"))
    bench.time(f"budget approve {request['id']}")
    bench.time("budget extend homes --epsilon 1 --reason Retraining")
    bench.time("budget allow-reuse homes --reason Bounded")
    bench.time("budget member remove homes --name tom")
    del bench.environment["HUSHFIT_LEDGER"]
    bench.do("budget create lost --epsilon 1", by="careless")
    for file in (bench.folder / "home-careless").glob("ledger.*"):
        file.unlink()
    bench.time("budget start-afresh --yes", by="careless")
