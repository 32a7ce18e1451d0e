"""The page on matching customers."""

from docs.invented import members


def matching(walk):
    walk.introduce("bank", "shop", apart=True)
    members(range(60)).write_csv("bank/customers.csv")
    members(range(40, 90)).rename({"email": "Mail"}).write_excel("shop/orders.xlsx")
    walk.start("--listen", by="bank")
    walk.run("--connect", by="shop")
    walk.wait()
