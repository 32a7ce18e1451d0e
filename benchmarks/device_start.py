"""How soon the phone app starts in Chromium, and how much it downloads. The app is that of `make phone`.

Targets: the consent screen at once, ready in 5 s when cached, and at most 12 MB downloaded. Each cached start is a new
browser process with the servers gone. "Ready" runs from the navigation, on a page without the screens, until a record
has been masked, stored and predicted.
The bytes are all that the app's server sent, headers too, until the app worked offline.
"""

import argparse
import contextlib
import shutil
import socket
import socketserver
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "phone"))
from crowd import invented_day

from support.phone_demo import RESTED, WORN_OUT, line_with, running_demo

OPEN = "self.device = await (await import('./hushfit.js')).open({ automatic: false })"
READY = f"""async (values) => {{
  {OPEN};
  await device.ready;
  const started = performance.now();
  const answer = await device.predict((await device.addRecord(values)).id);
  return [started / 1000, performance.now() / 1000, answer.probabilities.yes];
}}"""


class Counting(socketserver.BaseRequestHandler):
    """A relay to the app's server that counts what comes back."""

    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=self.relay, args=(self.request, upstream, []), daemon=True).start()
            self.relay(upstream, self.request, self.server.sizes)

    def relay(self, source, target, sizes):
        with contextlib.suppress(OSError):
            while part := source.recv(1 << 16):
                sizes.append(len(part))
                target.sendall(part)
            target.shutdown(socket.SHUT_WR)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=5)
    starts = parser.parse_args().starts
    with tempfile.TemporaryDirectory() as profile, sync_playwright() as playwright:

        @contextlib.contextmanager
        def phone():
            options = {"executable_path": shutil.which("chromium"), "viewport": {"width": 390, "height": 844}}
            with contextlib.closing(playwright.chromium.launch_persistent_context(profile, **options)) as context:
                yield context.new_page()

        began = time.perf_counter()
        with running_demo() as (demo, link), socketserver.ThreadingTCPServer(("127.0.0.1", 0), Counting) as relay:
            linked = time.perf_counter() - began
            line_with(demo, "for you")
            print(f"The demo: a link after {linked:.0f} s, and a model after {time.perf_counter() - began:.0f} s.")
            relay.upstream, relay.sizes, relay.daemon_threads = ("127.0.0.1", urlsplit(link).port), [], True
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{relay.server_address[1]}/"
            time.sleep(5)  # The crowd is still uploading.
            with phone() as page:
                page.goto(url + link[link.index("#") :], wait_until="commit")
                agree = page.get_by_role("button", name="I agree")
                agree.wait_for()
                consent, before = page.evaluate("performance.now() / 1000"), sum(relay.sizes)
                agree.click()
                page.wait_for_function("() => navigator.serviceWorker.controller", timeout=120_000)
                first, size = page.evaluate("performance.now() / 1000"), sum(relay.sizes)
                page.goto(f"{url}licences.txt")
                page.evaluate(f"async () => {{ {OPEN}; await device.takePart(); }}")
                days = [invented_day() for _ in range(300)]
                chances = [page.evaluate("(day) => device.predict(day)", day)["probabilities"]["yes"] for day in days]
                auc = roc_auc_score([day["tired"] == "yes" for day in days], chances)
                print(f"That model's AUC on {len(days)} new days, predicted in the browser: {auc:.2f}")
            relay.shutdown()
        print(f"First visit: the consent screen in {consent:.2f} s, and working offline in {first:.1f} s.")
        print(f"Downloaded: {size / 1e6:.2f} MB, of which {before / 1e6:.2f} MB had come by the consent screen.")
        times = []
        for day in ([RESTED, WORN_OUT] * starts)[:starts]:
            with phone() as page:
                page.goto(f"{url}licences.txt")
                started, ready, chance = page.evaluate(READY, day)
            print(f"Cached: Python in {started:.2f} s, ready in {ready:.2f} s. The chance of a tired day: {chance:.2f}")
            times.append(ready)
        print(f"Ready when cached: a median of {statistics.median(times):.2f} s, and at worst {max(times):.2f} s.")


if __name__ == "__main__":
    main()
