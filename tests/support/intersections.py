"""Two sides of a protocol in one process, with the second's messages recorded or changed."""

from concurrent.futures import ThreadPoolExecutor

from hushfit.errors import HushfitError
from hushfit.multiparty.psi import overlap
from hushfit.net.channel import pair


class Tapped:
    """Keeps what a side sends, after `change` has had its way with the message at `step`."""

    def __init__(self, channel, step, change):
        self.channel, self.step, self.change, self.sent = channel, step, change, []

    def kept(self, message):
        self.sent.append(self.change(message) if len(self.sent) == self.step else message)
        return self.sent[-1]

    def exchange(self, message, most):
        return self.channel.exchange(self.kept(message), most)

    def send(self, message):
        self.channel.send(self.kept(message))

    def receive(self, most):
        return self.channel.receive(most)


def meet(first, second, step=None, change=None, differ=None, job=overlap, **options):
    """Each side's result or error, and what the second side sent. Only the second misbehaves."""

    def side(tap, is_first, ids, options):
        with tap.channel:
            try:
                return job(tap, is_first, ids, **options)
            except HushfitError as error:
                return error

    one, other = pair(20)
    taps = Tapped(one, None, None), Tapped(other, step, change)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(side, taps[1], False, second, options | (differ or {}))
        return side(taps[0], True, first, options), pending.result(), taps[1].sent


def named(numbers):
    return [f"person {number}" for number in numbers]
