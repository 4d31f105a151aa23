"""Rows that time a tracer while it runs: an answer in the REPL, attaching, and Ctrl-C."""
import signal
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from checks import require
from compare import Bench, Figure, Row
from process import LOAD, Failed, TimedOut, Tool, dialogue, wait
from table import Goal, comparison, duration, line
from whole import BEGIN, KERNEL_EVENT, MINE


@dataclass(frozen=True)
class Phases:
    """Seconds from the start until all is attached, and from Ctrl-C to the last line and to the exit."""
    attached: float
    printed: float
    exited: float


def statement_time(tool: Tool) -> Figure:
    times = []
    with dialogue(tool, ["-i"]) as repl:
        for number in range(21):
            start = time.perf_counter()
            repl.send(f'printf("is %d\\n", {number} * 7);')
            require("as the answer", int(repl.expect(r"^is (\d+)\n")[1]), number * 7)
            times.append(time.perf_counter() - start)
    return Figure(statistics.median(times))


def repl_statement(bench: Bench) -> Iterator[str]:
    outcomes = bench.compare(lambda tool: statement_time(tool) if tool == bench.sonde else BEGIN(tool))
    yield comparison("A statement in the REPL, against a one-liner", bench, outcomes,
                     Goal(10, "under 30 ms", lambda ours, _: ours.seconds < 0.03))


def phases(tool: Tool, script: str, options: Sequence[str] = ()) -> Phases:
    """Only the workload's one event counts, so the last line is known."""
    start = time.perf_counter()
    with dialogue(tool, [*options, "-e", script, "-c", f"{LOAD} ready"]) as tracer:
        tracer.expect("^ready\n")
        ready = time.perf_counter()
        tracer.child.send_signal(signal.SIGINT)
        require("events", int(tracer.expect(r"^@: (\d+)\n")[1]), 1)
        printed = time.perf_counter()
        wait(tracer.child, tool.timeout)
        return Phases(ready - start, printed - ready, time.perf_counter() - ready)


def idle_functions() -> Counter[str]:
    """The ACPI functions, which are many and which the workload never calls, and the copies of each."""
    listed = Path("/sys/kernel/tracing/available_filter_functions").read_text().splitlines()
    return Counter(name for name in listed if name.startswith("acpi_"))


def counting(probes: Sequence[str]) -> str:
    return f"{', '.join(probes)} {MINE} {{ @ = count(); }}"


def attaching(bench: Bench) -> Iterator[str]:
    functions = [name for name, copies in idle_functions().items() if copies == 1 and name.isidentifier()]
    for way, options in (("by multi link", ""), ("one by one", "--no-feature kprobe_multi")):
        for count in (10, 100, 1000):
            probes = [f"kprobe:{name}" for name in functions[:count - 1]]
            title = f"VM: {len(probes) + 1:,} functions {way}"
            try:
                times = phases(bench.sonde, counting([*probes, KERNEL_EVENT]), options.split())
                yield line(title, f"{duration(times.attached)} to attach, {duration(times.exited)} to detach")
            except TimedOut:
                yield line(title, f"more than {duration(bench.sonde.timeout)}")
            except Failed as failure:
                yield line(title, f"cannot run ({failure})", "", "", "", "FAILED")


def interrupting(bench: Bench) -> Iterator[str]:
    """One pattern in a clause of its own, which every tool attaches by a single link."""
    script = f"{counting(['kprobe:acpi_*'])} {counting([KERNEL_EVENT])}"
    count = len(idle_functions()) + 1
    outcomes = bench.compare(lambda tool: Figure(phases(tool, script).printed))
    # The time may have run out before the Ctrl-C, so it is no bound on what follows.
    outcomes = {tool: "timed out" if isinstance(outcome, Figure) and outcome.is_lower_bound else outcome
                for tool, outcome in outcomes.items()}
    yield comparison(f"VM: Ctrl-C to the last line, {count:,} sites", bench, outcomes, Goal(3))


ROWS = [Row("repl", repl_statement)]
VM_ROWS = [Row("vm-attach", attaching), Row("vm-ctrl-c", interrupting)]
