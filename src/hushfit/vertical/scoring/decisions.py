"""A yes or no for each person, by one garbled circuit: whether two secret numbers add up to 0 or more.

The circuit is a ripple-carry adder that keeps only the sign, at one AND gate a bit. Its gates are Zahur, Rosulek and
Evans's half gates, read against emp-tool's `garble_gate_halfgates.h`, and each is worked for many people at once. The
sender garbles. The offset between a wire's two labels is the Δ of a correlated OT, which thus hands the receiver the
labels of its own bits. The receiver's label for any bit of the sender's is zero, so nothing is sent for those.

Privacy claim, if both follow the protocol: the receiver learns the answers, and the sender nothing. It rests on the OT
and on its hash being circular correlation robust. No tweak of that hash is used for two half gates.
"""

import numpy as np

from hushfit.errors import ProtocolError
from hushfit.multiparty import ot
from hushfit.multiparty.ot import Blocks
from hushfit.net.channel import Channel

_PEOPLE_A_MESSAGE = 1 << 14
_PEOPLE_IN_CACHE = 1 << 11
_K = 2


def garble(channel: Channel, addends: np.ndarray, width: int) -> None:
    """The sender's side. Both sides' `addends` are 64-bit words, whose sums must fit `width` bits with their sign."""
    sender = ot.Sender.over(channel, _K)
    for start in range(0, len(addends), _PEOPLE_A_MESSAGE):
        own = _bits(addends[start : start + _PEOPLE_A_MESSAGE], width)
        labels = sender.correlated(own.size).reshape(*own.shape, 2)
        channel.send(b"".join(_garbled(sender, own[:, some], labels[:, some]).data for some in _slices(own.shape[1])))


def evaluate(channel: Channel, addends: np.ndarray, width: int) -> np.ndarray:
    """The receiver's side: whether each sum is 0 or more."""
    receiver = ot.Receiver.over(channel, _K)
    answers = [np.zeros(0, bool)]
    for start in range(0, len(addends), _PEOPLE_A_MESSAGE):
        own = _bits(addends[start : start + _PEOPLE_A_MESSAGE], width)
        labels = receiver.correlated(own.ravel()).reshape(*own.shape, 2)
        message = channel.receive(32 * own.size)
        if len(message) != 32 * own.size:
            raise _unsound()
        words = np.frombuffer(message, np.uint64).reshape(own.shape[1], -1)
        for some in _slices(own.shape[1]):
            answers.append(_evaluated(receiver.hash, labels[:, some], words[some].reshape(width, 2, -1, 2)))
    return np.concatenate(answers)


def _garbled(sender: ot.Sender, own: np.ndarray, theirs: Blocks) -> Blocks:
    """Two blocks a person for each gate, and two for the answer. A wire is held as its label for 0."""
    width, count = own.shape
    delta = np.tile(sender.delta, (count, 1))
    tables = np.empty((width, 2, count, 2), np.uint64)
    carry = np.zeros((count, 2), np.uint64)
    for place in range(width - 1):
        # The next carry is the majority of a, b and this one: carry ⊕ ((a ⊕ carry) ∧ (b ⊕ carry)).
        inputs = np.stack([_spread(own[place]) & delta, theirs[place]]) ^ carry
        zero, one = sender.hash(np.stack([inputs, inputs ^ delta]), _tweaks(sender.hash, count))
        colours = _spread(inputs[..., 0] & 1)
        halves = zero ^ one
        halves[0] ^= colours[1] & delta
        outputs = zero ^ (colours & halves)
        carry ^= outputs[0] ^ outputs[1]
        halves[1] ^= inputs[0]
        tables[place] = halves
    sign = (_spread(own[-1]) & delta) ^ theirs[-1] ^ carry
    # With both labels' hashes in place of a decoding bit, a damaged table is an error and never a wrong answer.
    tables[-1] = sender.hash(np.stack([sign, sign ^ delta]), sender.hash.tweaks(count))
    return tables


def _evaluated(hash_of: ot.Hash, own: Blocks, tables: Blocks) -> np.ndarray:
    count = own.shape[1]
    carry = np.zeros((count, 2), np.uint64)
    for labels, table in zip(own[:-1], tables[:-1], strict=True):
        inputs = np.stack([carry, labels ^ carry])
        halves = np.stack([table[0], table[1] ^ carry])
        outputs = hash_of(inputs, _tweaks(hash_of, count)) ^ (_spread(inputs[..., 0] & 1) & halves)
        carry ^= outputs[0] ^ outputs[1]
    is_yes, is_no = (hash_of(own[-1] ^ carry, hash_of.tweaks(count)) == tables[-1]).all(axis=-1)
    if (is_yes == is_no).any():
        raise _unsound()
    return np.asarray(is_yes)


def _tweaks(hash_of: ot.Hash, count: int) -> Blocks:
    return hash_of.tweaks(2 * count).reshape(2, count, 2)


def _bits(words: np.ndarray, width: int) -> np.ndarray:
    """A row for each of the low `width` bits."""
    octets = words.astype("<u8").view(np.uint8).reshape(-1, 8)
    return np.ascontiguousarray(np.unpackbits(octets, axis=1, count=width, bitorder="little").T)


def _spread(bits: np.ndarray) -> Blocks:
    """A block of all ones for each 1, and of zeros for each 0."""
    words = -bits.astype(np.uint64)
    return np.stack([words, words], axis=-1)


def _slices(count: int) -> list[slice]:
    return [slice(start, start + _PEOPLE_IN_CACHE) for start in range(0, count, _PEOPLE_IN_CACHE)]


def _unsound() -> ProtocolError:
    return ProtocolError("The partner's garbled circuit isn't sound. Check that both sides run the same Hushfit.")
