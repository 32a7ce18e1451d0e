"""Pages with several parties, each with a home of its own."""

import os
from pathlib import Path

from docs.invented import census, members, patients, stays, trained
from docs.toy_network import network_names
from hushfit.enclave.attestation.simulated import MEASUREMENT

from support.toy import loss, points

# As docs/guides/enclaves.md says to try it on one machine.
_SIMULATED = f"--kind simulated --measurement {MEASUREMENT.hex()}"
_SITE = """
import hushfit, torch
from support.toy import loss, points
model = torch.nn.Linear(5, 2)
dataset = points()
"""


def federation(walk):
    sites = ("north", "south", "west")
    for seed, site in enumerate(sites):
        patients(3000, seed).write_csv(f"{site}.csv")
    walk.run("federate simulate", varying=r"(?m)(?<=  )-?\d.*|data-\w+|(?<=^Audit:).*")
    walk.forget("runs", *(f"{site}.csv" for site in sites))
    hub = walk.start("federate hub", ready="is listening")

    # Each site has its own folder, and its own table under the page's one name.
    walk.introduce(*sites, apart=True)
    joining = walk.take("federate join").text
    joined = []
    for seed, site in enumerate(sites):
        stays(3000, seed).drop("days").write_csv(f"{site}/patients.csv")
        joined.append(walk.background(joining.replace("north", "."), by=site))
    walk.run("federate train")
    for job in joined:
        job.wait_until(lambda job=job: job.status is not None)
    walk.stop(hub)


def federation_pytorch(walk):
    sites = ("north", "south", "west")
    walk.shell(f"hushfit federate init . --trial {' '.join(sites)} --hub 127.0.0.1:9092")
    hub = walk.background("hushfit federate hub hub", ready="is listening")
    walk.introduce(*sites, apart=True)
    walk.names |= network_names() | {"loss": loss}
    walk.names |= {site: points(1000, seed) for seed, site in enumerate(("north", "south", "east"))}
    walk.reach("join_model")
    walk.forget("runs/a")
    walk.names |= network_names()
    # Each site is a new process, since Polars can't run after a fork.
    joining = walk.take("join_model").text.replace('"north"', '"."')
    for site in sites:
        Path(site, "join.py").write_text(_SITE + joining)
        walk.background("python join.py", by=site)
    walk.run("train_model")
    walk.stop(hub)


def enclaves(walk):
    trained(walk, by="north")
    walk.introduce("north", "south")
    for seed, owner in enumerate(("north", "south")):
        census(1500, seed).write_csv(f"{owner}.csv")
    walk.fill(r"(--chain \S+\s*)+", "--simulate")
    walk.fill(r"--kind sev-snp --measurement HEX", _SIMULATED)
    walk.fill(r"--connect(?= )", "--allow-simulated --connect")
    walk.start("enclave serve", ready="Waiting")
    sending = walk.take("enclave send").text
    walk.background(sending.replace("north", "south").replace("--out runs/pooled", ""), by="south")
    walk.shell(sending, by="north")
    assert walk.run("MEASUREMENT").printed.strip() == MEASUREMENT.hex()
    walk.wait()
    _other_jobs(walk)


def _other_jobs(walk):
    for seed, owner in enumerate(("north", "south"), 1):
        stays(1000, seed, 10_000 * seed).rename({"patient_id": "patient"}).write_csv(f"{owner}-visits.csv")
        members(range(20 * seed, 20 * seed + 50)).write_csv(f"{owner}-members.csv")
    Path("north-visits.csv").rename("visits.csv")
    Path("north-members.csv").rename("members.csv")
    patients(10, 3).write_csv("rows.csv")
    os.environ["OWNERS"] = "--owner north=north.pem --owner south=south.pem"
    os.environ["ENCLAVE"] = f"--connect 127.0.0.1:{walk.ports['9400']} {_SIMULATED} --allow-simulated"

    def job(policy, south):
        walk.forget("policy.json")
        walk.run(policy, by="north")
        walk.background("hushfit enclave serve policy.json --listen 127.0.0.1:9400 --simulate", ready="Waiting")
        walk.background(south, by="south")

    job("policy stats", "hushfit enclave stats policy.json south-visits.csv $ENCLAVE")
    walk.run("enclave stats", by="north")
    walk.wait()
    job("policy intersect", "hushfit enclave intersect policy.json south-members.csv --id email $ENCLAVE")
    walk.run("enclave intersect", by="north")
    walk.wait()
    job("policy predict", walk.take("enclave predict").text)
    walk.run("send-model", by="north")
