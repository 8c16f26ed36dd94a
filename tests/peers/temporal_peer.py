"""Measures a tuned Temporal development server with one worker, and prints the figures as JSON.

The benchmark runs this with a scratch folder as its argument.
"""

import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

from temporalio import activity, client, worker, workflow

QUEUE = "benchmark"
AT_ONCE = 16
TICKS = 60
TUNING = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=history.timerProcessorMaxPollRPS=1000",
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="10ms"',
]


@activity.defn
def run_program(argv: list[str]) -> None:
    subprocess.run(argv, check=True)


@workflow.defn(sandboxed=False)
class RunProgram:
    @workflow.run
    async def run(self, argv: list[str]) -> None:
        await workflow.execute_activity(run_program, argv, start_to_close_timeout=timedelta(minutes=1))


async def run_in_turn(temporal: client.Client, count: int) -> list[float]:
    """Runs /bin/true so many times, and gives the milliseconds that each took."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        await temporal.execute_workflow(RunProgram.run, ["/bin/true"], id=str(uuid.uuid4()), task_queue=QUEUE)
        times.append((time.perf_counter() - began) * 1000)
    return times


async def lateness(temporal: client.Client, stamps: Path) -> list[float]:
    """How long after each whole second the program started, which cannot overstate it."""
    stamps.touch()
    argv = ["bash", "-c", 'echo "$EPOCHREALTIME" >> "$0"', str(stamps)]
    schedule = client.Schedule(
        action=client.ScheduleActionStartWorkflow(RunProgram.run, argv, id="tick", task_queue=QUEUE),
        spec=client.ScheduleSpec(intervals=[client.ScheduleIntervalSpec(every=timedelta(seconds=1))]),
        policy=client.SchedulePolicy(overlap=client.ScheduleOverlapPolicy.ALLOW_ALL),
    )
    handle = await temporal.create_schedule("tick", schedule)
    while len(lines := stamps.read_text().split()) <= TICKS:
        await asyncio.sleep(0.7)
    await handle.delete()
    return [float(line.replace(",", ".")) % 1 * 1000 for line in lines[1 : TICKS + 1]]


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def connect(address: str) -> client.Client:
    while True:
        try:
            return await client.Client.connect(address)
        except RuntimeError:
            await asyncio.sleep(0.2)


async def measure(address: str, server_pid: int, folder: Path) -> dict[str, float]:
    temporal = await asyncio.wait_for(connect(address), 30)
    async with worker.Worker(
        temporal,
        task_queue=QUEUE,
        workflows=[RunProgram],
        activities=[run_program],
        activity_executor=ThreadPoolExecutor(AT_ONCE),
        max_concurrent_activities=AT_ONCE,
    ):
        await run_in_turn(temporal, 20)
        latency = await run_in_turn(temporal, 100)
        late = await lateness(temporal, folder / "temporal-stamps")
        began = time.perf_counter()
        lanes = await asyncio.gather(*(run_in_turn(temporal, 20) for _ in range(AT_ONCE)))
        return {
            "runs_per_second": sum(map(len, lanes)) / (time.perf_counter() - began),
            "latency_ms": statistics.median(latency),
            "lateness_median_ms": statistics.median(late),
            "lateness_worst_ms": max(late),
            "memory_bytes": resident_bytes(server_pid) + resident_bytes(os.getpid()),
        }


def main() -> None:
    folder = Path(sys.argv[1])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}", *TUNING]
    server = subprocess.Popen(
        [*argv, f"--db-filename={folder / 'temporal.db'}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        print(json.dumps(asyncio.run(asyncio.wait_for(measure(f"127.0.0.1:{port}", server.pid, folder), 300))))
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    main()
