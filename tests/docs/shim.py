"""Stands in for a program: has the fork server run it with this process's arguments, folder, environment and files."""

import marshal
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as server:
    server.connect(sys.argv[1])
    socket.send_fds(server, [b"\0"], [0, 1, 2])
    server.sendall(marshal.dumps((sys.argv[2:], os.getcwd(), dict(os.environ))))  # noqa: PTH109 - pathlib is slow to load.
    status = server.recv(1)
sys.exit(status[0] if status else "The command was killed.")
