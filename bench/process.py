"""Runs one tracer, under a time limit, and collects what it printed."""
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOAD = str(ROOT / "build/bench/load")
# Without these, bpftrace refuses the wide rows.
LIMITS = {"BPFTRACE_MAX_PROBES": "4096", "BPFTRACE_MAX_BPF_PROGS": "4096"}


class Failed(Exception):
    """The tool could not run the row, or its output was wrong."""


class TimedOut(Exception):
    """The tool was still running at the time limit."""


@dataclass(frozen=True)
class Tool:
    name: str
    path: str
    timeout: float


@dataclass(frozen=True)
class Finished:
    seconds: float
    output: str
    errors: str

    def reported(self, unit: str) -> float:
        """A figure from the workload's own report."""
        found = re.search(rf"load: ([\d.]+) {unit}", self.errors)
        if not found:
            raise Failed(f"the workload reported no {unit}")
        return float(found[1])


def first_error(errors: str) -> str:
    # bpftrace calls a locked-memory limit that it cannot raise an error, and then carries on.
    lines = [line for line in errors.splitlines() if line and not re.search("RLIMIT_MEMLOCK|^load:", line)]
    marked = [line for line in lines if re.search("error|unrecognized", line, re.IGNORECASE)]
    return (marked or lines or ["no message"])[0].strip()[:200]


def wait(child: "subprocess.Popen[bytes]", seconds: float) -> int:
    """Popen.wait polls when it has a time limit, which would add to short timings."""
    handle = os.pidfd_open(child.pid)
    ended = select.select([handle], [], [], seconds)[0]
    os.close(handle)
    if not ended:
        raise TimedOut
    return child.wait()


@contextmanager
def started(command: Sequence[str], streams: tuple[int, int, int],
            settings: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts a command in a process group of its own, and leaves nothing of that group behind."""
    with subprocess.Popen(command, stdin=streams[0], stdout=streams[1], stderr=streams[2], bufsize=0,
                          env={**os.environ, **LIMITS, **settings}, start_new_session=True) as child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def run(tool: Tool, arguments: Sequence[str], settings: Mapping[str, str] | None = None) -> Finished:
    """Runs the tool to its end, with its output going to a file."""
    with tempfile.TemporaryFile("w+", errors="replace") as output, \
            tempfile.TemporaryFile("w+", errors="replace") as errors:
        streams = (subprocess.DEVNULL, output.fileno(), errors.fileno())
        start = time.perf_counter()
        with started([LOAD, "peak", tool.path, *arguments], streams, settings or {}) as child:
            status = wait(child, tool.timeout)
            seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        finished = Finished(seconds, output.read(), errors.read())
    if status:
        raise Failed(f"status {status}: {first_error(finished.errors)}")
    return finished


class Dialogue:
    """A running tool, whose output and errors are read as they come."""

    def __init__(self, child: "subprocess.Popen[bytes]", timeout: float) -> None:
        self.child = child
        self.timeout = timeout
        self.unread = ""

    def send(self, line: str) -> None:
        assert self.child.stdin
        self.child.stdin.write(f"{line}\n".encode())

    def expect(self, pattern: str) -> "re.Match[str]":
        assert self.child.stdout
        deadline = time.monotonic() + self.timeout
        while not (found := re.search(pattern, self.unread, re.MULTILINE)):
            if not select.select([self.child.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                raise TimedOut
            if not (more := os.read(self.child.stdout.fileno(), 65536)):
                raise Failed(f"ended early: {first_error(self.unread)}")
            self.unread += more.decode(errors="replace")
        self.unread = self.unread[found.end():]
        return found


@contextmanager
def dialogue(tool: Tool, arguments: Sequence[str]) -> Iterator[Dialogue]:
    with started([tool.path, *arguments], (subprocess.PIPE, subprocess.PIPE, subprocess.STDOUT), {}) as child:
        yield Dialogue(child, tool.timeout)
