"""Oblivious transfer (OT): the receiver gets one of the sender's two values, and the sender doesn't learn which.

All of it is semi-honest: it protects each side from a partner who follows the protocol.
"""

from hushfit.multiparty.ot.blocks import Blocks, Hash, random_bits, random_blocks, transpose
from hushfit.multiparty.ot.extension import Receiver, Sender, both_ways

__all__ = ["Blocks", "Hash", "Receiver", "Sender", "both_ways", "random_bits", "random_blocks", "transpose"]
