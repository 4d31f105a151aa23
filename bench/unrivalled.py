"""Rows for what bpftrace lacks: completion in the REPL, and profiling a BPF program."""
import os
import pty
import re
import select
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from compare import Bench, Row
from process import LOAD, TimedOut, Tool, dialogue, run, started
from table import duration, line, times, verdict
from whole import KERNEL_EVENT

COMPLETION_GOAL = 0.05
EVENTS = ["cpu-clock", "page-faults", "context-switches"]
CALLS = 20_000


def await_text(tool: Tool, terminal: int, text: bytes) -> None:
    screen = b""
    while text not in screen:
        if not select.select([terminal], [], [], tool.timeout)[0]:
            raise TimedOut()
        screen += os.read(terminal, 4096)


def completion_time(tool: Tool, terminal: int) -> float:
    os.write(terminal, b"\x15kprobe:hrtimer_nanosleep_rest")
    await_text(tool, terminal, b"_rest")
    start = time.perf_counter()
    os.write(terminal, b"\t")
    await_text(tool, terminal, b"art")
    return time.perf_counter() - start


def completing(bench: Bench) -> Iterator[str]:
    terminal, theirs = pty.openpty()
    with tempfile.TemporaryDirectory() as state, \
            started([bench.sonde.path], (theirs, theirs, theirs), {"TERM": "xterm", "XDG_STATE_HOME": state}):
        await_text(bench.sonde, terminal, b"sonde> ")
        first, *later = (completion_time(bench.sonde, terminal) for _ in range(10))
    usual = statistics.median(later)
    yield line("VM: completion over all kernel functions", f"{duration(usual)}; the first, {duration(first)}",
               "", "", "50 ms", verdict(usual < COMPLETION_GOAL))


def call_time(tool: Tool, groups: Sequence[Sequence[str]]) -> float:
    """Each group of events has a profiler, and so a pair of programs, of its own."""
    target = re.sub(r"\W", "_", KERNEL_EVENT) + "_1"
    profilers = [["--profile-prog", target, "--events", ",".join(group)] for group in groups]
    with ExitStack() as running:
        for arguments in (["-e", f"{KERNEL_EVENT} {{ @ = count(); }}"], *profilers):
            running.enter_context(dialogue(tool, [*arguments, "-c", f"{LOAD} ready"])).expect("^ready\n")
        workload = ["-e", "begin { }", "-c", f"{LOAD} timed {CALLS} 1"]
        samples = [run(tool, workload) for _ in range(3)]
        nanoseconds = min(each.reported("controls") * each.reported("ns") for each in samples)
    return nanoseconds * 1e-9


def profiling(bench: Bench) -> Iterator[str]:
    bare = call_time(bench.sonde, [])
    together = call_time(bench.sonde, [EVENTS]) - bare
    apart = call_time(bench.sonde, [[event] for event in EVENTS]) - bare
    yield line("VM: `--profile-prog`, three events, per run",
               f"{duration(together)}; with a pair per event, {duration(apart)}", "", times(apart / together))


VM_ROWS = [Row("vm-completion", completing), Row("vm-profile-prog", profiling)]
