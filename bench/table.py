"""Turns measurements into the lines of a Markdown table."""
from collections.abc import Callable
from dataclasses import dataclass

from compare import Bench, Figure, Outcome, Outcomes, fastest

HEADER = "| Row | sonde | Faster bpftrace | Ratio | Goal | Result | Other bpftrace |\n" + "| --- " * 7 + "|"


@dataclass(frozen=True)
class Goal:
    """The least ratio, and optionally a condition on sonde's figure and the peer's, with its wording."""
    ratio: float
    also: str = ""
    holds: Callable[[Figure, Figure], bool] = lambda ours, theirs: True
    shows_memory: bool = False

    def __str__(self) -> str:
        return f"{self.ratio:g}x" + (f", {self.also}" if self.also else "")


def line(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells + ("",) * (7 - len(cells))) + " |"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def describe(outcome: Outcome, shows_memory: bool = False) -> str:
    if isinstance(outcome, str):
        return outcome if outcome.startswith("wrong output") else f"cannot run ({outcome})"
    if outcome.is_lower_bound:
        return f"more than {duration(outcome.seconds)}"
    if outcome.is_noise:
        return f"under {duration(outcome.seconds)}"
    memory = f", {outcome.megabytes:.0f} MB" if shows_memory else ""
    return duration(outcome.seconds) + memory + (f", {outcome.lost:,} lost" if outcome.lost else "")


def times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 10 else 0}f}x"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "SHORT"


def judge(ours: Outcome, theirs: Figure | None, goal: Goal) -> tuple[str, str]:
    """The ratio and the result."""
    if isinstance(ours, str) or ours.is_lower_bound:
        return "", "FAILED"
    if theirs is None:
        return "", "no peer"
    ratio = theirs.seconds / ours.seconds
    is_met = ratio >= goal.ratio and goal.holds(ours, theirs)
    if ours.is_noise or theirs.is_noise:
        return "", "met" if is_met and not theirs.is_noise else "not shown"
    if theirs.is_lower_bound:
        return f"more than {times(ratio)}", "met" if is_met else "not shown"
    return times(ratio), verdict(is_met)


def comparison(title: str, bench: Bench, outcomes: Outcomes, goal: Goal) -> str:
    cells = {tool: describe(outcomes[tool], goal.shows_memory) for tool in bench.tools}
    peer, theirs = fastest(outcomes, bench.peers) or (None, None)
    ratio, result = judge(outcomes[bench.sonde], theirs, goal)
    others = "; ".join(f"{tool.name}: {cells[tool]}" for tool in bench.peers if tool != peer)
    return line(title, cells[bench.sonde], f"{peer.name}: {cells[peer]}" if peer else "", ratio, str(goal),
                result, others)
