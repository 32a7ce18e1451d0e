"""Products of the people's rows and a shared vector, from the dealer if there is one and else by encryption."""

from collections.abc import Callable
from functools import partial

from hushfit.multiparty.bfv import BfvKeys, EncryptedProducts
from hushfit.multiparty.sharing import MaskedMatrix, Party, Shared
from hushfit.table_model.encoding import Floats


def multiplier_by(
    party: Party, rows: Floats, widths: tuple[int, int], norm: float, transposed: bool = False
) -> Callable[[Shared], Shared]:
    """What multiplies a shared vector by both parties' `rows`, side by side, exactly and with no truncation.

    `norm` is a public bound on either party's part of a row.
    """
    if party.dealer is not None:
        masked = MaskedMatrix.mask(party, rows, len(rows), widths)
        return partial((masked.T if transposed else masked).times, truncate=False)
    encrypted = EncryptedProducts(BfvKeys(party.peer, party.number, len(rows), max(widths)), rows, widths, norm)
    return (encrypted.T if transposed else encrypted).times
