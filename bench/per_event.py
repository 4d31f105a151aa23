"""Rows that measure what one event costs: in the traced process, and on its way to a file."""
from collections.abc import Iterator
from dataclasses import dataclass, replace

from checks import Check, every, lines, total
from compare import Bench, Figure, Measure, Outcome, Row
from process import Failed, TimedOut, Tool, run
from table import Goal, comparison, describe, line, verdict
from whole import EVENT, KERNEL_EVENT, MINE, TASK, events

KEYS = 1024
TEXT = "/etc/sonde/bench.conf"
PRINTS = 3_000_000
# Smaller differences between two runs are noise, so no cost is reported as less.
RESOLUTION_SECONDS = 1e-9


@dataclass(frozen=True)
class Site:
    """Where the workload's event is traced, and how a script reads its key and its string there."""
    name: str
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


def actions(site: Site) -> list[Action]:
    counted = total(site.count)
    chain = f"{TASK}->group_leader->signal->curr_target->group_leader->tgid"
    return [
        Action("count", "`count()`", "@ = count();", counted),
        Action("hist", "`hist()`", f"@ = hist({site.key});", counted),
        Action("comm", "`@[comm] = count()`", "@[comm] = count();", lines(rf"@\[load\]: {site.count}")),
        Action("sum", "1,024 keys with `sum()`", f"@[{site.key}] = sum(3);",
               every(total(3 * site.count), lines(r"@\[\d+\]: \d+", KEYS))),
        Action("chain", "five-hop pointer chain", f"if ({chain} != 0) {{ @ = count(); }}", counted),
        Action("str", "`str()` key", f"@[str({site.string})] = count();", lines(rf"@\[{TEXT}\]: {site.count}")),
        Action("latency", "latency by `tid`",
               "@start[tid] = nsecs; @ = hist(nsecs - @start[tid]); delete(@start[tid]);", counted),
        Action("kstack", "`@[kstack] = count()`", "@[kstack] = count();", counted, 1),
        Action("ustack", "`@[ustack] = count()`", "@[ustack] = count();", counted, 1),
    ]


def event_time(site: Site, code: str, check: Check) -> Measure:
    def measure(tool: Tool) -> Figure:
        finished = run(tool, ["-e", f"{site.probe} {MINE} {{ {code} }}", "-c", events(site.count, KEYS)])
        check(finished.output)
        return Figure(finished.reported("ns") * 1e-9)
    return measure


def above(outcome: Outcome, empty: Outcome) -> Outcome:
    if isinstance(outcome, str):
        return outcome
    if isinstance(empty, str):
        return empty
    if outcome.is_lower_bound or empty.is_lower_bound:
        return "timed out"
    return replace(outcome, seconds=max(outcome.seconds - empty.seconds, RESOLUTION_SECONDS))


def costs(site: Site) -> Row:
    def report(bench: Bench) -> Iterator[str]:
        measures = [event_time(site, action.code, action.check) for action in actions(site)]
        empty, *results = bench.compare_all([event_time(site, "", total(0)), *measures])
        peers = "; ".join(f"{tool.name}: {describe(empty[tool])}" for tool in bench.peers)
        yield line(f"{site.title}: the call with an empty action", describe(empty[bench.sonde]), peers)
        for action, outcomes in zip(actions(site), results):
            added = {tool: above(outcomes[tool], empty[tool]) for tool in outcomes}
            yield comparison(f"{site.title}: {action.title}", bench, added, Goal(action.ratio))
    return Row(site.name, report)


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


ROWS = [
    costs(Site("event", "Tracepoint", EVENT, "args->level", "args->optval", 500_000)),
    Row("printf", printing),
]
VM_ROWS = [costs(Site("vm-event", "VM kprobe", KERNEL_EVENT, "arg1", "uptr(arg3)", 30_000))]
