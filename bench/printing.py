"""Rows that measure an event's way to the output: many of them to a file, and a rare one to the screen."""
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from compare import Bench, Figure, Measure, Row
from per_event import TEXT
from process import LOAD, Failed, TimedOut, Tool, dialogue, run
from table import Goal, comparison, describe, duration, line, verdict
from whole import EVENT, MINE, events

PRINTS = 3_000_000
RARE_EVENTS = 9
IDLE_SECONDS = 5


def line_time(form: str, expected: str) -> Measure:
    """The process's time for each line that reached the file."""
    script = f'{EVENT} {MINE} {{ printf("%s %s\\n", comm, str(args->optval)); }}'

    def measure(tool: Tool) -> Figure:
        try:
            finished = run(tool, ["-f", form, "-e", script, "-c", events(PRINTS)])
        except TimedOut:
            return Figure(tool.timeout / PRINTS, is_lower_bound=True)
        printed = finished.output.count(expected)
        if not 0 < printed <= PRINTS:
            raise Failed(f"wrong output: {printed:,} lines")
        return Figure(finished.seconds / printed, lost=PRINTS - printed)
    return measure


def printing(bench: Bench) -> Iterator[str]:
    text = bench.compare(line_time("text", f"load {TEXT}\n"))
    yield comparison("3,000,000 `printf`s, per line", bench, text,
                     Goal(5, "none lost", lambda ours, _: not ours.lost))
    json = bench.compare(line_time("json", f'{{"type": "printf", "data": "load {TEXT}\\n"}}\n'))
    ours, plain = json[bench.sonde], text[bench.sonde]
    peers = "; ".join(f"{tool.name}: {describe(json[tool])}" for tool in bench.peers)
    ratio, result = "", "FAILED"
    if isinstance(ours, Figure) and isinstance(plain, Figure) and not (ours.is_lower_bound or plain.is_lower_bound):
        ratio = f"{ours.seconds / plain.seconds:.1f}x of text"
        result = verdict(ours.seconds <= 2 * plain.seconds and not ours.lost)
    yield line("The same as JSON", describe(ours), peers, ratio, "within 2x of text, none lost", result)


def cpu_time(pid: int) -> float:
    """Of all the process's threads, to the nanosecond."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) * 1e-9


def rare_delays(tool: Tool) -> tuple[list[float], float]:
    """The seconds from each event to its line, and the share of a CPU that the tracer then uses with no events."""
    script = f'{EVENT} {MINE} {{ printf("at %llu\\n", nsecs); }}'
    with dialogue(tool, ["-e", script, "-c", f"{LOAD} rare {RARE_EVENTS}"]) as tracer:
        delays = []
        for _ in range(RARE_EVENTS):
            happened = int(tracer.expect(r"^at (\d+)\n")[1])
            delays.append((time.clock_gettime_ns(time.CLOCK_BOOTTIME) - happened) * 1e-9)
        time.sleep(0.1)
        before = cpu_time(tracer.child.pid)
        time.sleep(IDLE_SECONDS)
        return delays, (cpu_time(tracer.child.pid) - before) / IDLE_SECONDS


def rare(bench: Bench) -> Iterator[str]:
    delays, idle = rare_delays(bench.sonde)
    yield line("A rare event reaches the screen",
               f"{duration(statistics.median(delays))}; the slowest, {duration(max(delays))}", "", "", "50 ms",
               verdict(max(delays) <= 0.05))
    yield line("CPU while idle", f"{idle:.4%}", "", "", "under 0.1%", verdict(idle < 0.001))


ROWS = [Row("printf", printing), Row("rare", rare)]
