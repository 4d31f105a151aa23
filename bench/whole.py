"""Rows that time a whole process, from its start to its exit."""
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from checks import Check, every, lines, require, total
from compare import Bench, Figure, Measure, Row
from process import LOAD, Tool, run
from table import Goal, comparison

MINE = "/pid == cpid/"
EVENT = "tracepoint:syscalls:sys_enter_setsockopt"
KERNEL_EVENT = "kprobe:__sys_setsockopt"
SMALL = Goal(10, "at most 45 MB", lambda ours, _: ours.megabytes <= 45, shows_memory=True)


def events(count: int, keys: int = 1) -> str:
    return f"{LOAD} events {count} {keys}"


def room_for(keys: int) -> dict[str, str]:
    """The setting has had two names."""
    return {"BPFTRACE_MAX_MAP_KEYS": str(keys), "BPFTRACE_MAP_KEYS_MAX": str(keys)}


def process_time(arguments: Sequence[str], check: Check, settings: Mapping[str, str] | None = None) -> Measure:
    def measure(tool: Tool) -> Figure:
        finished = run(tool, arguments, settings)
        check(finished.output)
        return Figure(finished.seconds, finished.reported("KiB") * 1024 / 1e6)
    return measure


def traced(script: str, command: str, check: Check, settings: Mapping[str, str] | None = None) -> Measure:
    return process_time(["-e", script, "-c", command], check, settings)


def simple(name: str, title: str, goal: Goal, measure: Measure) -> Row:
    return Row(name, lambda bench: [comparison(title, bench, bench.compare(measure), goal)])


def long_script(bench: Bench) -> Iterator[str]:
    """40 clauses of 50 lines, each of which counts once under each of its own 12 keys."""
    def clause(number: int) -> str:
        steps = "".join(f"  $x = ($x * {step + 3} + {number}) % 1000;\n  if ($x < 1000 + args->level) {{\n"
                        f"    @[{number}, {step}] = count();\n  }}\n" for step in range(11))
        return (f"{EVENT}\n{MINE}\n{{\n  $x = (uint64)pid;\n{steps}  @[{number}, 11] = count();\n}}\n")
    with tempfile.NamedTemporaryFile("w", suffix=".bt") as script:
        script.write("".join(map(clause, range(40))))
        script.flush()
        measure = process_time([script.name, "-c", events(1)], lines(r"@\[\d+, \d+\]: 1", 40 * 12))
        yield comparison("A 2,000-line script", bench, bench.compare(measure), Goal(2))


def distinct_stacks(output: str) -> None:
    stacks = re.findall(r"(site_\d+)\+\d.*\n\s+(site_\d+)\+\d", output)
    require("distinct stacks with names", len(set(stacks)), 10_000)


BEGIN = process_time(["-e", 'BEGIN { printf("%d\\n", 6 * 7); exit(); }'], lines("42"))
TASK = "((struct task_struct *)curtask)"
EXECUTED = "tracepoint:sched:sched_process_exec"

START_ROWS = [
    simple("begin", "`BEGIN` prints and exits", SMALL, BEGIN),
    simple("begin-type", "The same with a kernel type", SMALL, process_time(
        ["-e", f'BEGIN {{ printf("%d\\n", {TASK}->tgid == pid ? 42 : 0); exit(); }}'], lines("42"))),
    simple("tracepoint", "One tracepoint, `-c true`", Goal(3), traced(
        f"{EXECUTED} {MINE} {{ @ = count(); }}", os.path.realpath("/bin/true"), total(1))),
    Row("long-script", long_script),
]

LARGE_ROWS = [
    simple("wide-sys-enter", "`syscalls:sys_enter_*` with `probe`", Goal(100), traced(
        f"tracepoint:syscalls:sys_enter_* {MINE} {{ @[probe] = count(); }}", events(100),
        lines(rf"@\[{EVENT}\]: 100"))),
    simple("wide-sys-exit", "`syscalls:sys_exit_*` with `probe` and `args.ret`", Goal(100), traced(
        f"tracepoint:syscalls:sys_exit_* {MINE} {{ @[probe, args->ret] = count(); }}", events(100),
        lines(r"@\[tracepoint:syscalls:sys_exit_setsockopt, -9\]: 100"))),
    simple("wide-sched", "`sched:*` with `probe`", Goal(5), traced(
        f"tracepoint:sched:* {MINE} {{ @[probe] = count(); }}", events(1), lines(rf"@\[{EXECUTED}\]: 1"))),
    simple("keys", "Fill and print 1,000,000 keys",
           Goal(4, "half the memory", lambda ours, theirs: ours.megabytes <= theirs.megabytes / 2, True),
           traced(f"{EVENT} {MINE} {{ @[args->level] = count(); }}", events(10**6, 10**6),
                  lines(r"@\[\d+\]: 1", 10**6), room_for(10**6))),
    simple("list", "`-l`", Goal(3), process_time(["-l"], lines(EVENT))),
    simple("uprobes", "1,000 uprobes with `probe`", Goal(10), traced(
        f"uprobe:{LOAD}:site_* {MINE} {{ @[probe] = count(); }}", f"{LOAD} sites",
        lines(r"@\[uprobe:.*:site_\d+\]: 1", 1000))),
    simple("stacks", "Print 10,000 distinct user stacks", Goal(2), traced(
        f"{EVENT} {MINE} {{ @[ustack] = count(); }} "
        f"tracepoint:syscalls:sys_enter_pause {MINE} {{ print(@); clear(@); exit(); }}",
        f"{LOAD} stacks", distinct_stacks, room_for(16384))),
]

# Closing a TCP socket calls tcp_close once.
CLOSE_SOCKET = f"{LOAD} socket"

VM_ROWS = [
    simple("vm-kprobe", "VM: one kprobe", Goal(3), traced(
        f"{KERNEL_EVENT} {MINE} {{ @ = count(); }}", events(1), total(1))),
    simple("vm-list", "VM: `-l`", Goal(3), process_time(["-l"], every(lines(EVENT), lines(KERNEL_EVENT)))),
    simple("vm-list-tcp", "VM: `-l 'kprobe:tcp*'`", Goal(3), process_time(
        ["-l", "kprobe:tcp*"], every(lines("kprobe:tcp_close"), lines("kprobe:(?!tcp).*", 0)))),
    simple("vm-tcp-func", "VM: `kprobe:tcp_*` with `func`", Goal(2.5), traced(
        f"kprobe:tcp_* {MINE} {{ @[func] = count(); }}", CLOSE_SOCKET, lines(r"@\[tcp_close\]: 1"))),
    simple("vm-tcp-probe", "VM: `kprobe:tcp_*` with `probe`", Goal(30), traced(
        f"kprobe:tcp_* {MINE} {{ @[probe] = count(); }}", CLOSE_SOCKET, lines(r"@\[kprobe:tcp_close\]: 1"))),
]
