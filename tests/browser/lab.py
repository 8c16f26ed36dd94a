"""A real coordinator and agent in a temporary folder, and a Chromium to look at them."""

import json
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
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

[flags.verifier]
file = "reason.json"
key = "verifier"
values = ["on", "off"]
restart = "reason"

[services.reason]
busy = ["test", "-e", "busy"]
quiet = "100ms"
restart = ["touch", "restarted"]
health = ["test", "!", "-e", "sick"]
health_hold = "0s"
health_wait = "300ms"

[services.slow]
busy = ["false"]
quiet = "100ms"
restart = ["sh", "-c", "touch restarting; until [ -e go ]; do sleep 0.05; done"]

[stores.memory]
path = "memory.db"
writable = ["notes.text"]
off_switch = "writes.json"

[commands.shell]
argv = ["sh", "-c", "{script}"]
params = { script = ".*" }

[off_switches]
"night*" = "nights.json"
"""
# The name under which a test's proxy serves the dashboard.
PROXY_HOST = "bench.example"
# The browser calls nobody of its own accord, and can look up no name but the proxy's.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {PROXY_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.*, EXCLUDE localhost",
]


def chromium(playwright: Playwright, back_forward_cache: bool = False) -> Browser:
    """Playwright turns that cache off unless asked, and people's browsers have it on."""
    return playwright.chromium.launch(
        executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
        args=QUIET,
        ignore_default_args=["--disable-back-forward-cache"] if back_forward_cache else [],
    )


def gate(name: str) -> str:
    """A shell command that waits for a file in the home."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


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

    def add_agent(self) -> None:
        self.agent.mkdir(mode=0o700)
        (self.agent / "agent.toml").write_text(POLICY)
        (self.agent / "card.json").write_text('{"mode": "on"}')
        (self.agent / "reason.json").write_text('{"verifier": "on"}')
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

    def stop(self, program: str, gently: bool = False) -> None:
        server = self.servers.pop(program)
        server.send_signal(signal.SIGTERM if gently else signal.SIGKILL)
        server.wait()

    def cli(self, *arguments: str) -> str:
        command = self.command("lantern", *arguments)
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S).stdout.strip()

    def json(self, *arguments: str) -> Any:
        return json.loads(self.cli("--json", *arguments))

    def run(self, *arguments: str) -> Any:
        """The JSON of a command that may end in a failure."""
        command = self.command("lantern", "--json", *arguments)
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=PATIENCE_S).stdout)

    def define(self, name: str, toml: str) -> None:
        draft = self.bench / "draft"
        draft.write_text(toml)
        draft.rename(self.bench / "jobs" / f"{name}.toml")
        wait_for(f"the job {name}", lambda: any(job["name"] == name for job in self.json("status")["jobs"]))

    def job(self, name: str, shell: str, keys: str = "") -> None:
        """Writes a job that runs on the bench."""
        self.define(name, f"kind = 'command'\nargv = {json.dumps(['sh', '-c', shell])}\n{keys}")

    def agent_job(self, name: str, shell: str, keys: str = "") -> None:
        on_agent = "kind = 'command'\nagent = 'firefly'\ncommand = 'shell'"
        self.define(name, f"{on_agent}\nparams.script = {json.dumps(shell)}\n{keys}")

    def store(self, sql: str) -> None:
        with closing(sqlite3.connect(self.agent / "memory.db")) as store:
            store.executescript(sql)

    def card(self) -> str:
        return str(json.loads((self.agent / "card.json").read_text())["mode"])

    def url(self, path: str) -> str:
        return f"http://{self.web}{path}"
