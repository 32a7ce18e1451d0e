"""The page on vertical training."""

import polars as pl

from docs.invented import patients


def _bank_and_shop(walk):
    """Gives each side a folder with its columns of the same people, and some new people."""
    walk.introduce("bank", "shop", "dealer", apart=True)
    table = patients(2500).rename({"readmitted": "defaulted"}).with_row_index("customer", 1)
    bank, shop = table.select("customer", "age", "defaulted"), table.select("customer", "ward")
    bank.write_csv("bank.csv")
    shop.write_csv("shop.csv")
    for side, columns in {"bank": bank, "shop": shop.rename({"customer": "member"})}.items():
        columns.write_csv(f"{side}/{side}.csv")
        columns.head(50).with_columns(pl.first() + 70_000).write_csv(f"{side}/new.csv")


def two_organisations(walk):
    _bank_and_shop(walk)
    walk.run("vertical simulate")
    bank, shop = (walk.take("vertical train").text.strip() for _ in range(2))
    walk.background(bank, by="bank")
    walk.shell(shop, by="shop")
    walk.wait()
    walk.forget("bank/runs", "shop/runs")
    walk.start("vertical dealer", by="dealer")
    dealt = "--dealer dealer.example:7001 --dealer-key dealer.pem"
    walk.background(f"{bank} {dealt}", by="bank")
    walk.shell(f"{shop} {dealt}", by="shop")
    walk.wait()
