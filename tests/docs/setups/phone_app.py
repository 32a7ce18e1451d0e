"""The page on serving the phone app."""

from pathlib import Path

from support.devices import make_task


def phone_app(walk):
    Path("task.json").write_bytes(make_task().to_json())
    walk.fill("--port 8000", f"--port {walk.ports['8000']}")
    walk.stop(walk.start("--port", ready="Serving the app"))
    walk.run("--out site")
    assert Path("site/_headers").is_file() and Path("site/licences.txt").is_file()
