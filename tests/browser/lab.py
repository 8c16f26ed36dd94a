"""A real coordinator and agent in a temporary folder, and a Chromium to look at them."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Playwright

# Only a failing test waits this long.
PATIENCE_S = 90
POLICY = """
[flags.card]
file = "card.json"
key = "mode"
values = ["on", "shadow", "off"]

[services.reason]
busy = ["test", "-e", "busy"]
quiet = "100ms"
restart = ["touch", "restarted"]
"""


def chromium(playwright: Playwright) -> Browser:
    return playwright.chromium.launch(executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")))


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)


def free_ports(count: int) -> list[int]:
    """Below the ephemeral range, so that no outgoing connection takes one while a server restarts."""
    ports: list[int] = []
    for port in random.sample(range(20000, 30000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
    return ports[:count]


class Lab:
    def __init__(self, programs: Path, root: Path) -> None:
        self.programs = programs
        self.bench = root / "lantern"
        self.agent = root / "lantern-agent"
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self.listen, self.web = (f"127.0.0.1:{port}" for port in free_ports(2))

    def open(self) -> None:
        self.cli("init", "--listen", self.listen, "--web", self.web)
        self.start("lantern")
        self.agent.mkdir(mode=0o700)
        (self.agent / "agent.toml").write_text(POLICY)
        (self.agent / "card.json").write_text('{"mode": "on"}')
        subprocess.run(self.command("lantern-agent", "join", self.cli("invite", "firefly")), check=True)
        self.start("lantern-agent")
        wait_for("the agent", lambda: any(agent["online"] for agent in self.json("status")["agents"]))

    def close(self) -> None:
        for program in list(self.servers):
            self.stop(program)

    def command(self, program: str, *arguments: str) -> list[str]:
        return [str(self.programs / program), "--home", str(self.bench.parent / program), *arguments]

    def start(self, program: str) -> None:
        self.servers[program] = subprocess.Popen(self.command(program, "serve"))
        status = self.command("lantern", "status")
        wait_for("the coordinator", lambda: subprocess.run(status, capture_output=True).returncode == 0)

    def stop(self, program: str) -> None:
        server = self.servers.pop(program)
        server.kill()
        server.wait()

    def cli(self, *arguments: str) -> str:
        command = self.command("lantern", *arguments)
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S).stdout.strip()

    def json(self, *arguments: str) -> Any:
        return json.loads(self.cli("--json", *arguments))

    def job(self, name: str, shell: str) -> None:
        """Writes a job that runs by hand on the bench."""
        draft = self.bench / "draft"
        draft.write_text(f"kind = 'command'\nargv = {json.dumps(['sh', '-c', shell])}\n")
        draft.rename(self.bench / "jobs" / f"{name}.toml")
        wait_for(f"the job {name}", lambda: any(job["name"] == name for job in self.json("status")["jobs"]))

    def url(self, path: str) -> str:
        return f"http://{self.web}{path}"
