"""Rows for maps that are large, shared between CPUs, or have been in use for long; and for their memory."""
import re
import time
from collections.abc import Iterator
from pathlib import Path

from checks import every, lines, total
from compare import Bench, Row
from per_event import TRACEPOINT, Action, costs
from process import Failed, TimedOut, Tool, dialogue
from table import line, verdict
from whole import EVENT

COUNT = TRACEPOINT.count
KEY = TRACEPOINT.key
PASSED_KEYS = 10_000_000
MAPS = 20


def large_sum(keys: int) -> Action:
    """Every key has been added before the timing starts."""
    return Action(f"hash-{keys}", f"`sum()` over {keys:,} keys", f"@[{KEY}] = sum(3);",
                  every(total(3 * (COUNT + keys)), lines(r"@\[\d+\]: \d+", keys)),
                  has_floor=True, keys=keys, earlier_events=keys)


FRESH = [
    Action("fresh", "store, read and delete, after 10,000,000 keys",
           f"@start[{KEY}] = 1; @ = sum(@start[{KEY}]); delete(@start[{KEY}]);", total(COUNT + PASSED_KEYS),
           keys=2**31 - 1, earlier_events=PASSED_KEYS),
]
LARGE = [large_sum(65_536), large_sum(200_000)]
SHARED = [
    Action("drained", "two CPUs on 1,024 keys, printed and cleared every 10 ms", f"@[{KEY}] = count();",
           total(COUNT), has_rival=True, more_clauses="interval:ms:10 { print(@); clear(@); }"),
]


def kernel_mebibytes() -> float:
    sizes = re.findall(r"^(?:VmallocUsed|SUnreclaim|Percpu): +(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return sum(map(int, sizes)) / 1024


def memory_of_maps(tool: Tool) -> float | str:
    writes = " ".join(f"@m{number}[{KEY}] = count();" for number in range(MAPS))
    script = f'BEGIN {{ printf("ready\\n"); }} {EVENT} /pid == 1 && tid == 2/ {{ {writes} }}'
    time.sleep(3)  # the kernel frees an earlier run's maps some time after it
    before = kernel_mebibytes()
    try:
        with dialogue(tool, ["-e", script]) as run:
            run.expect("^ready")
            return kernel_mebibytes() - before
    except (Failed, TimedOut) as failure:
        return f"cannot run ({failure})"


def memory(name: str, goal: int) -> Row:
    def report(bench: Bench) -> Iterator[str]:
        used = {tool: memory_of_maps(tool) for tool in bench.tools}
        cells = {tool: each if isinstance(each, str) else f"{each:.1f} MiB" for tool, each in used.items()}
        ours = used[bench.sonde]
        cpus = Path("/sys/devices/system/cpu/possible").read_text().strip()
        yield line(f"Kernel memory of {MAPS} empty maps, CPUs {cpus}", cells[bench.sonde],
                   "; ".join(f"{tool.name}: {cells[tool]}" for tool in bench.peers), "", f"{goal} MiB",
                   "FAILED" if isinstance(ours, str) else verdict(ours <= goal))
    return Row(name, report)


ROWS = [costs(TRACEPOINT, "fresh-keys", FRESH), costs(TRACEPOINT, "large-maps", LARGE),
        costs(TRACEPOINT, "shared-keys", SHARED), memory("memory", 16)]
CROWDED_ROWS = [memory("vm-memory", 44)]
