"""`python without_posix.py COMMANDS` runs commands in a process that lacks what Windows lacks.

COMMANDS is a JSON file of lists of words, by name. Each one's status and its streams' bytes go to NAME.status, NAME.out
and NAME.err. A name that ends in `in-parts` has its table spilled. On Windows itself there is nothing to take away.
"""

import contextlib
import errno
import importlib
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

MODULES = "fcntl grp pty pwd resource syslog termios tty"
ATTRIBUTES = {
    os: """
        O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_TMPFILE chown fchmod fchown fdatasync fork getegid geteuid getgid
        getuid killpg memfd_create mkfifo posix_fadvise posix_fallocate pread preadv pwrite sched_getaffinity sendfile
        setsid statvfs
    """,
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 alarm pthread_sigmask setitimer",
    socket: "AF_UNIX",
}


def take_posix_away():
    import fcntl

    for name in ("asyncio", "platformdirs"):  # They go by the system's name, and have other code for Windows.
        importlib.import_module(name)
    subprocess.signal = SimpleNamespace(**vars(signal))  # So do these.
    shutil.os = SimpleNamespace(**vars(os))
    sync = os.fsync

    def sync_if_writable(descriptor):
        is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if is_read_only or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EBADF, "Bad file descriptor")
        sync(descriptor)

    os.fsync = sync_if_writable
    sys.modules.update(dict.fromkeys(MODULES.split()))
    for module, names in ATTRIBUTES.items():
        for name in names.split():
            vars(module).pop(name, None)


def run(name, words):
    from hushfit.cli.main import main

    from support.in_parts import small_parts

    with (
        small_parts() if name.endswith("in-parts") else contextlib.nullcontext(),
        Path(f"{name}.out").open("w", encoding="cp1252", newline="\r\n") as out,
        Path(f"{name}.err").open("w", encoding="cp1252", newline="\r\n") as err,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        sys.argv = ["hushfit", *words]
        try:
            main()
        except SystemExit as stop:
            Path(f"{name}.status").write_text(str(stop.code or 0))


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    if os.name == "posix":
        take_posix_away()
    importlib.import_module("hushfit.table_model.fit.learner").passes_for = lambda _: 4  # No good model is needed.
    for command in json.loads(Path(sys.argv[1]).read_bytes()).items():
        run(*command)
