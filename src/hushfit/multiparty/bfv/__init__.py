"""Shares of a fixed matrix times a shared vector, by BFV encryption and with no dealer.

Both parties must follow the protocol (they are semi-honest), and make the same calls in the same order:

    keys = BfvKeys(channel, number, people, features)
    matrix = EncryptedProducts(keys, own_columns, widths, norm)
    scores = matrix.times(weights)
    gradient = matrix.T.times(residuals)
"""

from hushfit.multiparty.bfv.parameters import check_products, require_bfv
from hushfit.multiparty.bfv.products import BfvKeys, EncryptedProducts

__all__ = ["BfvKeys", "EncryptedProducts", "check_products", "require_bfv"]
