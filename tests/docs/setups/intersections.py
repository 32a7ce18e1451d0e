"""The page on matching customers."""

from docs.invented import members


def matching(walk):
    walk.introduce("bank", "shop", apart=True)
    members(range(60)).write_csv("bank/customers.csv")
    members(range(40, 90)).rename({"email": "Mail"}).write_excel("shop/orders.xlsx")
    walk.start("--listen", by="bank")
    walk.run("--connect", by="shop")
    walk.wait()

    members(range(300)).select("email").write_csv("bank/offers.csv")
    members(range(100, 500)).write_csv("shop/sales.csv")
    walk.start("offers.csv", by="bank")
    walk.run("sales.csv", by="shop")
    walk.wait()
