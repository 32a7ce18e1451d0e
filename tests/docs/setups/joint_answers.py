"""The page on joint scoring."""

import numpy as np
import polars as pl
from safetensors.torch import save_file
from torch import nn

from docs.setups.joint_training import _bank_and_shop

_DEALER = "hushfit vertical dealer --listen 0.0.0.0:7001 --party-key {}.pem --party-key {}.pem"


def joint_scoring(walk):
    _bank_and_shop(walk)
    # The shop's one column would be refused, as a score would give it away.
    for name in ("shop/shop.csv", "shop/new.csv"):
        risk = pl.read_csv("bank/bank.csv")["defaulted"].rank("dense").to_numpy()[: len(shop := pl.read_csv(name))]
        amounts = np.random.default_rng(0).normal(risk, 2, (3, len(shop))).round(1)
        shop.hstack(pl.DataFrame(amounts.T, ["spend", "visits", "refunds"])).write_csv(name)
    _train(walk)
    for _ in ("scores", "decisions"):
        walk.start("vertical score", by="bank")
        walk.run("vertical score", by="shop")
        walk.wait()
    _infer(walk, _DEALER.format("clinic", "vendor"))


def _train(walk):
    both = "--out runs/joint --dealer dealer.example:7001 --dealer-key dealer.pem"
    bank = "bank.csv --id customer --target defaulted --budget customers --listen 0.0.0.0:7000 --peer-key shop.pem"
    shop = "shop.csv --id member --budget members --connect bank.example:7000 --peer-key bank.pem"
    walk.background(_DEALER.format("bank", "shop"), by="dealer")
    walk.background(f"hushfit vertical train {bank} {both}", by="bank")
    walk.shell(f"hushfit vertical train {shop} {both}", by="shop")
    walk.wait()


def _infer(walk, dealer):
    walk.introduce("clinic", "vendor", "dealer")
    model, rows = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2)), np.linspace(-4, 4, 20).reshape(10, 2)
    save_file(model.state_dict(), "net.safetensors")
    pl.DataFrame(rows, ["dose", "change"]).write_csv("patients.csv")
    walk.names |= {"model": model, "own_rows": rows}
    asking = walk.take("--rows").text
    walk.become("vendor")
    for answering in ("--model", "net.answer"):
        walk.forget("answers.csv")
        walk.background(dealer, by="dealer")
        walk.background(asking, by="clinic")
        walk.run(answering)
        walk.wait()
