"""Rows that measure what one event costs the traced process."""
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from checks import Check, every, lines, total
from compare import Bench, Figure, Outcomes, Row
from process import LOAD, Failed, TimedOut, Tool, run
from table import Goal, comparison, describe, line, verdict
from whole import EVENT, KERNEL_EVENT, MINE, TASK, room_for

KEYS = 1024
TEXT = "/etc/sonde/bench.conf"
FLOOR = Tool("floor", LOAD.replace("bench/load", "bench/floor"), 120)
# The noise is how much the runs of the empty action differ, and at least this.
LEAST_NOISE_SECONDS = 4e-9


@dataclass(frozen=True)
class Site:
    """Where the workload's event is traced, and how a script reads its key and its string there."""
    title: str
    probe: str
    key: str
    string: str
    count: int


@dataclass(frozen=True)
class Action:
    name: str
    title: str
    code: str
    check: Check
    ratio: float = 2
    has_floor: bool = False
    keys: int = KEYS
    earlier_events: int = 0
    has_rival: bool = False
    more_clauses: str = ""


EMPTY = Action("empty", "", "", total(0), has_floor=True)


def actions(site: Site) -> list[Action]:
    counted = total(site.count)
    chain = f"{TASK}->group_leader->signal->curr_target->group_leader->tgid"
    return [
        Action("count", "`count()`", "@ = count();", counted),
        Action("hist", "`hist()`", f"@ = hist({site.key});", counted),
        Action("comm", "`@[comm] = count()`", "@[comm] = count();", lines(rf"@\[load\]: {site.count}")),
        Action("sum", "1,024 keys with `sum()`", f"@[{site.key}] = sum(3);",
               every(total(3 * site.count), lines(r"@\[\d+\]: \d+", KEYS)), has_floor=True),
        Action("chain", "five-hop pointer chain", f"if ({chain} != 0) {{ @ = count(); }}", counted),
        Action("str", "`str()` key", f"@[str({site.string})] = count();", lines(rf"@\[{TEXT}\]: {site.count}"),
               has_floor=True),
        Action("latency", "latency by `tid`",
               "@start[tid] = nsecs; @ = hist(nsecs - @start[tid]); delete(@start[tid]);", counted),
        Action("kstack", "`@[kstack] = count()`", "@[kstack] = count();", counted, 1, True),
        Action("ustack", "`@[ustack] = count()`", "@[ustack] = count();", counted, 1, True),
    ]


@dataclass(frozen=True)
class Sample:
    """An event's time, as a multiple of an untraced call's, and that call's own in seconds."""
    ratio: float
    control: float


def sample(tool: Tool, site: Site, action: Action, is_peer: bool) -> Sample:
    workload = f"{LOAD} timed {site.count} {action.keys} {action.earlier_events}"
    if action.has_rival:
        workload = f"{LOAD} shared {site.count} {action.keys}"
    if tool == FLOOR:
        kind = action.name.split("-")[0]
        finished = run(tool, [f"{tool.path}.bpf.o", site.probe.split(":")[0], kind, *workload.split()])
    else:
        script = f"{site.probe} {MINE} {{ {action.code} }} {action.more_clauses}"
        needs_room = is_peer and KEYS < action.keys <= site.count
        finished = run(tool, ["-e", script, "-c", workload], room_for(action.keys) if needs_room else None)

    if tool == FLOOR:
        total((site.count + action.earlier_events) * bool(action.code))(finished.output)
    elif not action.has_rival or not action.code:
        action.check(finished.output)
    elif not is_peer:  # bpftrace loses the events between a print and its clear
        total(site.count + int(finished.reported("rival events")))(finished.output)
    return Sample(finished.reported("controls"), finished.reported("ns") * 1e-9)


def added_times(bench: Bench, site: Site, wanted: Sequence[Action]) -> dict[str, Outcomes]:
    """What each action adds to the same tool's empty action, and that one's whole time."""
    samples: dict[tuple[str, Tool], list[Sample]] = defaultdict(list)
    results: dict[str, Outcomes] = defaultdict(dict)
    empty = replace(EMPTY, has_rival=wanted[0].has_rival, has_floor=any(each.has_floor for each in wanted))
    for _, action, tool in product(range(max(bench.runs, 3)), [empty, *wanted], [*bench.tools, FLOOR]):
        if tool == FLOOR and not action.has_floor:
            continue
        try:
            samples[action.name, tool].append(sample(tool, site, action, tool in bench.peers))
        except (Failed, TimedOut) as failure:
            results[action.name][tool] = str(failure) or "timed out"
    control = statistics.median(each.control for taken in samples.values() for each in taken)
    times = {key: statistics.median(each.ratio for each in taken) * control for key, taken in samples.items() if taken}
    idle = [each.ratio * control for each in samples[EMPTY.name, bench.sonde]] or [0]
    noise = max(LEAST_NOISE_SECONDS, statistics.median(abs(each - other) for each in idle for other in idle))
    for (name, tool), seconds in times.items():
        added = seconds - (times.get((EMPTY.name, tool), 0) if name != EMPTY.name else 0)
        results[name].setdefault(tool, results[EMPTY.name][tool] if (EMPTY.name, tool) not in times
                                 else Figure(max(added, noise), is_noise=added < noise))
    return results


def against_floor(action: Action, outcomes: Outcomes, bench: Bench) -> str:
    """A stack must be near its floor. Any other action must be only if it misses its ratio."""
    ours, floor = outcomes[bench.sonde], outcomes[FLOOR]
    title = "The same, against " + ("the bare helper" if action.name.endswith("stack") else "BPF by hand")
    if isinstance(ours, str) or isinstance(floor, str):
        return line(title, describe(ours), describe(floor), "", "", "FAILED")
    excess = ours.seconds / floor.seconds - 1
    peers = [each.seconds for each in (outcomes[tool] for tool in bench.peers) if not isinstance(each, str)]
    has_ratio = action.ratio > 1 and all(seconds >= action.ratio * ours.seconds for seconds in peers)
    goal = ("", "") if has_ratio else ("within 15%", verdict(excess <= 0.15))
    shown = "" if ours.is_noise or floor.is_noise else f"{excess:+.0%}"
    return line(title, describe(ours), f"floor: {describe(floor)}", shown, *goal)


def costs(site: Site, name: str, wanted: Sequence[Action]) -> Row:
    def report(bench: Bench) -> Iterator[str]:
        results = added_times(bench, site, wanted)
        empty = results[EMPTY.name]
        peers = "; ".join(f"{tool.name}: {describe(empty[tool])}" for tool in bench.peers)
        yield line(f"{site.title}: the call with an empty action", describe(empty[bench.sonde]), peers)
        for action in wanted:
            outcomes = results[action.name]
            yield comparison(f"{site.title}: {action.title}", bench, outcomes, Goal(action.ratio))
            if action.has_floor:
                yield against_floor(action, outcomes, bench)
    return Row(name, report)


TRACEPOINT = Site("Tracepoint", EVENT, "args->level", "args->optval", 200_000)
KPROBE = Site("VM kprobe", KERNEL_EVENT, "arg1", "uptr(arg3)", 30_000)
ROWS = [costs(TRACEPOINT, "event", actions(TRACEPOINT))]
VM_ROWS = [costs(KPROBE, "vm-event", actions(KPROBE))]
