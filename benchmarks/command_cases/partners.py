"""Two organisations, north and south, with or without a dealer or a simulated enclave."""

from command_cases.bench import address, case


def _pair(bench, north, south, python, note=""):
    """Runs a command at both sides, and times north's. `python` is north's call, without its closing bracket."""
    door = address()
    python = python and f"{python}, listen='{door}', peer_key='south.pem')"
    ours = bench.start(f"{north} --listen {door} --peer-key south.pem", python, note=note, by="north")
    theirs = bench.behind(f"{south} --connect {door} --peer-key north.pem", by="south")
    ours.wait()
    theirs.wait()


@case("psi", 50_000, "IDs a side")
def psi(bench):
    bench.need("members", bench.size)
    bench.introduce("north", "south")
    shared = "psi {0}.csv --id email --kind email --out {0}-shared.csv"
    python = "hushfit.psi(frame('north.csv'), 'email', kinds=['email'], out='north-shared.csv'"
    _pair(bench, shared.format("north"), shared.format("south"), python)


@case("psi", 1000, "IDs a side")
def psi_sum(bench):
    bench.need("members", bench.size)
    bench.introduce("north", "south")
    command = "psi {}.csv --id email --kind email --sum debt --bounds 0 500 --epsilon 1"
    python = "hushfit.psi_sum(frame('north.csv'), 'email', 'debt', kinds=['email'], bounds=(0, 500), epsilon=1"
    _pair(bench, command.format("north"), command.format("south"), python, "a sum")


def _dealer(bench, note):
    """Starts a dealer for one job, and gives its process, its options and its keywords."""
    door = address()
    command = f"vertical dealer --listen {door} --party-key north.pem --party-key south.pem"
    dealer = bench.start(command, note=note, by="dealer")
    return dealer, f"--dealer {door} --dealer-key dealer.pem", f", dealer='{door}', dealer_key='dealer.pem'"


def _train_jointly(bench, note, options="", keywords=""):
    command = "vertical train {0}.csv --id account --epsilon 1 --budget homes --out {0}-run " + options
    python = "hushfit.vertical.train(frame('north.csv'), id='account', target='left', epsilon=1, budget='homes'"
    north = command.format("north") + " --target left"
    _pair(bench, north, command.format("south"), f"{python}, out='north-run'{keywords}", note)


@case("vertical train, vertical dealer, vertical score", 10_000)
def vertical(bench):
    bench.need("halves", bench.size)
    bench.introduce("north", "south", "dealer")
    dealer, options, keywords = _dealer(bench, "for training")
    _train_jointly(bench, "with a dealer", options, keywords)
    dealer.wait()
    command = "vertical score {0}-run {0}.csv --id account --budget homes"
    python = "hushfit.vertical.score('north-run', frame('north.csv'), id='account', budget='homes', receive=True"
    _pair(bench, command.format("north") + " --out scores.csv", command.format("south"), python)


@case("vertical train", 2000)
def no_dealer(bench):
    bench.need("halves", bench.size)
    bench.introduce("north", "south")
    _train_jointly(bench, "with no dealer")


@case("vertical simulate", 10_000)
def vertical_simulate(bench):
    bench.need("halves", bench.size)
    python = "hushfit.vertical.simulate(frame('north.csv'), frame('south.csv'), id='account', target='left', out='run')"
    bench.time("vertical simulate north.csv south.csv --id account --target left --out run", python)


@case("vertical infer", 10_000)
def infer(bench):
    bench.need("network", bench.size)
    bench.introduce("north", "south", "dealer")
    dealer, options, _ = _dealer(bench, "for a network")
    command = f"vertical infer --low -5 --high 5 {options}"
    south = f"{command} --model net.safetensors --activation relu --most-rows {bench.size}"
    _pair(bench, f"{command} --rows rows.csv --out answers.csv", south, None)
    dealer.wait()


_OWNERS = "--owner north=north.pem --owner south=south.pem --recipient north --out policy.json"
_PYTHON = """
from hushfit import enclaves
from hushfit.enclave.attestation import Expected
owners = dict(north='north.pem', south='south.pem')
trust = enclaves.Trust(Expected(kind='simulated', measurement=bytes.fromhex(open('measurement').read())), True)
"""


class _Enclave:
    """Writes a policy, and starts a simulated enclave for it."""

    def __init__(self, bench, policy, python):
        bench.need("evidence")
        bench.introduce("north", "south")
        self.bench, self.door = bench, address()
        measurement = (bench.folder / "measurement").read_text()
        self.options = f"--connect {self.door} --kind simulated --measurement {measurement} --allow-simulated"
        python = python and f"{_PYTHON}enclaves.write_policy(enclaves.{python}, 'policy.json')"
        bench.time(f"enclave policy {policy} {_OWNERS}", python, by="north")
        self.processes = [bench.start(f"enclave serve policy.json --listen {self.door} --simulate", note="the job")]
        self.processes[0].until("Waiting")

    def behind(self, command):
        self.processes.append(self.bench.behind(f"enclave {command} {self.options}", by="south"))

    def start(self, command, call, keywords="", by="north"):
        python = f"{_PYTHON}enclaves.{call}, '{self.door}', trust{keywords})"
        self.processes.append(self.bench.start(f"enclave {command} {self.options}", python, by=by))

    def wait(self):
        for process in reversed(self.processes):
            process.wait()


@case("enclave policy train, enclave serve, enclave send", 10_000, "rows an owner")
def enclave_train(bench):
    bench.need("sites", bench.size)
    python = "train_policy(owners, list(frame('north.csv')), 'left', recipients=['north'], epsilon=1)"
    enclave = _Enclave(bench, "train --like north.csv --target left --epsilon 1", python)
    enclave.behind("send policy.json south.csv")
    enclave.start("send policy.json north.csv --out run", "send('policy.json', frame('north.csv')", ", out='run'")
    enclave.wait()


@case("enclave policy stats, enclave stats", 10_000, "rows an owner")
def enclave_stats(bench):
    bench.need("sites", bench.size)
    python = "stats_policy(owners, 'mean', 'usage', by='town', recipients=['north'], epsilon=1)"
    enclave = _Enclave(bench, "stats mean usage --by town --epsilon 1", python)
    enclave.behind("stats policy.json south.csv")
    enclave.start("stats policy.json north.csv", "send_stats('policy.json', frame('north.csv')")
    enclave.wait()


@case("enclave policy intersect, enclave intersect", 10_000, "IDs an owner")
def enclave_intersect(bench):
    bench.need("members", bench.size)
    python = "intersect_policy(owners, recipients=['north'], kinds=['email'])"
    enclave = _Enclave(bench, "intersect --id-kind email", python)
    enclave.behind("intersect policy.json south.csv --id email")
    call = "send_ids('policy.json', frame('north.csv'), 'email'"
    enclave.start("intersect policy.json north.csv --id email --out shared.csv", call, ", out='shared.csv'")
    enclave.wait()


@case("enclave policy predict, enclave send-model, enclave predict", 1000)
def enclave_predict(bench):
    bench.need("trained")
    bench.need("later", bench.size)
    python = "predict_policy(owners, 'north', [name for name in frame('later.csv') if name != 'left'])"
    enclave = _Enclave(bench, "predict --run run", python)
    enclave.start("send-model policy.json run", "send_model('policy.json', 'run'", by="south")
    enclave.start("predict policy.json later.csv", "send_rows('policy.json', frame('later.csv')")
    enclave.wait()


@case("attest verify")
def attest(bench):
    bench.need("evidence")
    measurement = (bench.folder / "measurement").read_text()
    python = f"""{_PYTHON}
from hushfit.enclave.attestation import Evidence
hushfit.verify_attestation(Evidence(kind='simulated', document=open('evidence.bin', 'rb').read()), trust.expected)
"""
    bench.time(f"attest verify evidence.bin --kind simulated --measurement {measurement}", python, note="simulated")
