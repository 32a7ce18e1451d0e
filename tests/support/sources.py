"""Running two parties' programs with a dealer, and with none."""

from concurrent.futures import ThreadPoolExecutor

from hushfit.errors import PolicyError
from hushfit.multiparty.sharing import Party, run_locally
from hushfit.net.channel import pair

SOURCES = ["dealer", "no dealer"]


class Both:
    """Like `run_locally`. With no dealer it keeps its parties between calls, since base OTs are slow to make."""

    def __init__(self, source):
        self.has_dealer = source == "dealer"
        self._channels = self._parties = ()

    def __call__(self, first, second=None):
        if self.has_dealer:
            return run_locally(first, second or first, 30)
        with ThreadPoolExecutor(2) as threads:
            if not self._parties:
                self._channels = pair(30)
                self._parties = list(threads.map(Party, (0, 1), self._channels))
            jobs = [threads.submit(_play, *each) for each in zip((first, second or first), self._parties, strict=True)]
        if errors := [job.exception() for job in jobs if job.exception()]:
            self.close()
            raise min(errors, key=lambda error: type(error) is PolicyError)
        return tuple(job.result() for job in jobs)

    def close(self):
        for channel in self._channels:
            channel.__exit__()
        self._channels = self._parties = ()


def _play(program, party):
    with party:
        return program(party)
