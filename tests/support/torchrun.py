"""Real ranks, on loopback."""

import os
import subprocess
import sys

# As `python -m` or `python script`, but without the garbage collector's passes over all that torch imports.
_PYTHON = "import gc, runpy, sys; gc.set_threshold(50_000); del sys.argv[0]; runpy.{}(sys.argv[0], run_name='__main__')"
_MODULE, _SCRIPT = ([sys.executable, "-c", _PYTHON.format(run) + "; gc.freeze()"] for run in ("run_module", "run_path"))


def run_two_ranks(script, *arguments):
    launch = "torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    loopback = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [*_MODULE, *launch.split(), "--local-addr", "127.0.0.1", "--no-python", *_SCRIPT, script, *arguments]
    subprocess.run(command, env=os.environ | loopback, check=True, timeout=300)
