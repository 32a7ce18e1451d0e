"""Private set intersection, alone and as two whole commands, beside other libraries. Every answer is checked.

    python benchmarks/psi.py [--ids 1000000] [--spu PYTHON] [--openmined FOLDER]

Both parties run on this machine, as two processes on loopback, and both learn the result. CPU time is their sum. The
commands go from CSV files to written results, with TLS and a registered budget's record in each ledger.

--spu names the interpreter of an environment with SecretFlow's `spu` 0.9.5, whose KKRT and RR22 also go from file to
file. --openmined names a folder from `pip install --target FOLDER openmined-psi`. Its parties take turns in one thread,
in its exact mode, and only its client learns the result. Exits with 1 if an answer is wrong or a target is missed.
"""

import argparse
import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from slow_link import slow_link

from hushfit.multiparty.psi import intersect
from hushfit.net.channel import Channel

TARGET_IDS, PROTOCOL_SECONDS, COMMAND_SECONDS, COMMAND_BYTES = 1_000_000, 8, 25, 1e9

SPU_PARTY = """
import os
import sys
from spu import libspu, psi

protocol, rank, *ports = sys.argv[1:]
parties = libspu.link.Desc()
for number, port in enumerate(ports):
    parties.add_party(str(number), f"127.0.0.1:{port}")
link = libspu.link.create_brpc(parties, int(rank))
csv = psi.SourceType.SOURCE_TYPE_FILE_CSV
config = psi.PsiExecuteConfig(
    protocol_conf=psi.PsiProtocolConfig(psi.parse_protocol(f"PROTOCOL_{protocol}"), broadcast_result=True),
    input_params=psi.InputParams(csv, f"{os.getcwd()}/{rank}.csv", ["id"], keys_unique=True),
    output_params=psi.OutputParams(csv, f"{os.getcwd()}/{protocol}-{rank}.csv", disable_alignment=True),
)
psi.psi_execute(config, link)
link.stop_link()
"""


def ids_of(side, count):
    return [f"user{side * (count // 2) + number}@example.org" for number in range(count)]


def shared_ids(count):
    return sorted(ids_of(1, count)[: count - count // 2])


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def party(side, count, connection, ready, results):
    ids = ids_of(side, count)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    channel = Channel(connection, "the peer")
    ready.wait()
    wall, cpu = time.perf_counter(), time.process_time()
    found = intersect(channel, side == 0, ids)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    results.put((wall, cpu, channel.traffic, sorted(ids[place] for place in found) == shared_ids(count)))


def protocol(count, latency):
    """The wall time, the CPU time, one side's traffic, and whether both were right."""
    context = multiprocessing.get_context("spawn")
    ready, results = context.Barrier(2), context.Queue()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with slow_link(port, latency) if latency else contextlib.nullcontext(port) as near:
            ends = socket.create_connection(("127.0.0.1", near)), listener.accept()[0]
            for side, end in enumerate(ends):
                context.Process(target=party, args=(side, count, end, ready, results)).start()
                end.close()
            walls, cpus, traffic, right = zip(*(results.get(timeout=3600) for _ in ends), strict=True)
    return max(walls), sum(cpus), traffic[0], all(right)


def as_side(folder, side):
    return {"cwd": folder, "env": os.environ | {"HUSHFIT_HOME": str(folder / f"home-{side}")}}


def both(commands, folder, name, count):
    """The wall time, the CPU time, the larger peak of memory, and whether both wrote the right file."""
    wall = time.perf_counter()
    with (folder / "log").open("w+") as log:
        sides = [
            subprocess.Popen(command, stdout=log, stderr=log, **as_side(folder, side))
            for side, command in enumerate(commands)
        ]
        _, statuses, uses = zip(*(os.wait4(side.pid, 0) for side in sides), strict=True)
    wall = time.perf_counter() - wall
    if any(statuses):
        sys.exit((folder / "log").read_text()[-2000:])
    tables = ((folder / f"{name}-{side}.csv").read_text().splitlines()[1:] for side in (0, 1))
    is_right = all(sorted(row.split(",")[0].strip('"') for row in rows) == shared_ids(count) for rows in tables)
    peak = max(use.ru_maxrss for use in uses) * (1 if sys.platform == "darwin" else 1024)
    return wall, sum(use.ru_utime + use.ru_stime for use in uses), peak, is_right


def commands(folder, count):
    hushfit = [sys.executable, "-m", "hushfit"]
    for side in 0, 1:
        rows = (f"{text},{number % 997}\n" for number, text in enumerate(ids_of(side, count)))
        (folder / f"{side}.csv").write_text("id,spent\n" + "".join(rows))
        (folder / f"{side}.pem").write_bytes(subprocess.check_output([*hushfit, "key"], **as_side(folder, side)))
        register = "budget create people --epsilon 1 --unit id"
        subprocess.check_output([*hushfit, *register.split()], **as_side(folder, side))
    (port,) = free_ports(1)
    lines = [
        f"psi {side}.csv --id id --kind email --{way} 127.0.0.1:{port} --peer-key {1 - side}.pem --out ours-{side}.csv"
        " --budget people"
        for side, way in enumerate(("listen", "connect"))
    ]
    return both([[*hushfit, *line.split()] for line in lines], folder, "ours", count)


def spu(python, name, folder, count):
    ports = list(map(str, free_ports(2)))
    return both([[python, "-c", SPU_PARTY, name, str(rank), *ports] for rank in (0, 1)], folder, name, count)


def openmined(folder, count):
    sys.path.insert(0, folder)
    import private_set_intersection.python as psi

    first, second = ids_of(0, count), ids_of(1, count)
    wall, cpu = time.perf_counter(), time.process_time()
    client, server = psi.client.CreateWithNewKey(True), psi.server.CreateWithNewKey(True)
    setup = server.CreateSetupMessage(0.0, len(first), second, psi.DataStructure.RAW)
    request = client.CreateRequest(first)
    response = server.ProcessRequest(request)
    found = client.GetIntersection(setup, response)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    sent = sum(each.ByteSize() for each in (setup, request, response))
    return wall, cpu, sent, sorted(first[place] for place in found) == shared_ids(count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ids", type=int, default=TARGET_IDS, help="on each side; half are shared")
    parser.add_argument("--spu", help="a Python interpreter that has spu")
    parser.add_argument("--openmined", help="the folder that openmined-psi is installed in")
    options = parser.parse_args()
    count, checks = options.ids, []

    def report(name, wall, cpu, note, is_right, is_met=True):
        is_met = is_met or count != TARGET_IDS
        verdict = ("exact" if is_right else "WRONG") + ("" if is_met else ", MISSES ITS TARGET")
        print(f"{name:18} {wall:6.1f} s wall {cpu:6.1f} s CPU  {note}, {verdict}", flush=True)
        checks.append(is_right and is_met)

    print(f"{count:,} × {count:,} IDs, {os.cpu_count()} cores")
    for name, latency in ("protocol", 0), ("protocol at 40 ms", 0.04):
        wall, cpu, traffic, is_right = protocol(count, latency)
        note = f"{(traffic.sent + traffic.received) / 1e6:.1f} MB sent, {traffic.rounds} rounds"
        report(name, wall, cpu, note, is_right, cpu <= PROTOCOL_SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        wall, cpu, peak, is_right = commands(Path(scratch), count)
        is_met = cpu <= COMMAND_SECONDS and peak <= COMMAND_BYTES
        report("whole commands", wall, cpu, f"{peak / 1e6:.0f} MB of memory", is_right, is_met)
        for name in ("KKRT", "RR22") if options.spu else ():
            wall, cpu, peak, is_right = spu(options.spu, name, Path(scratch), count)
            report(f"SPU {name}", wall, cpu, f"{peak / 1e6:.0f} MB of memory", is_right)
    if options.openmined:
        wall, cpu, sent, is_right = openmined(options.openmined, count)
        report("openmined-psi", wall, cpu, f"{sent / 1e6:.1f} MB sent", is_right)
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
