"""Takes one measurement of every tool in turn, several times, and keeps each tool's best."""
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from process import Failed, TimedOut, Tool

# A tool that has spent this long on a row is not run on it again.
BUDGET_SECONDS = 10


@dataclass(frozen=True)
class Figure:
    seconds: float
    megabytes: float = 0
    lost: int = 0
    is_lower_bound: bool = False
    is_noise: bool = False  # the true figure is somewhere below this one


# A figure, or the reason why there is none.
Outcome = Figure | str
Outcomes = dict[Tool, Outcome]
Measure = Callable[[Tool], Figure]


@dataclass(frozen=True)
class Bench:
    sonde: Tool
    peers: Sequence[Tool]
    runs: int

    @property
    def tools(self) -> list[Tool]:
        return [self.sonde, *self.peers]

    def compare(self, measure: Measure) -> Outcomes:
        return self.compare_all([measure])[0]

    def compare_all(self, measures: Sequence[Measure]) -> list[Outcomes]:
        return best_of(self.runs, self.tools, measures)


@dataclass(frozen=True)
class Row:
    """`name` is what --rows matches; `report` measures, and gives lines of the table."""
    name: str
    report: Callable[[Bench], Iterable[str]]


def attempt(measure: Measure, tool: Tool) -> Outcome:
    try:
        return measure(tool)
    except TimedOut:
        return Figure(tool.timeout, is_lower_bound=True)
    except Failed as failure:
        return str(failure)


def better(old: Outcome, new: Outcome) -> Outcome:
    """A good run makes up neither for a wrong one nor for one that lost events."""
    if isinstance(old, str):
        return old
    if isinstance(new, str):
        return new
    best = min(old, new, key=lambda figure: figure.seconds)
    return Figure(best.seconds, max(old.megabytes, new.megabytes), max(old.lost, new.lost), best.is_lower_bound)


def best_of(runs: int, tools: Sequence[Tool], measures: Sequence[Measure]) -> list[Outcomes]:
    """Every round takes all the measures, so that a busy spell spoils only one run of each."""
    results: list[Outcomes] = [{} for _ in measures]
    spent: dict[tuple[int, Tool], float] = defaultdict(float)
    for _, index, tool in product(range(runs), range(len(measures)), tools):
        outcomes = results[index]
        if spent[index, tool] < BUDGET_SECONDS and not isinstance(outcomes.get(tool), str):
            start = time.monotonic()
            outcome = attempt(measures[index], tool)
            spent[index, tool] += time.monotonic() - start
            outcomes[tool] = better(outcomes.get(tool, outcome), outcome)
    return results


def fastest(outcomes: Outcomes, tools: Sequence[Tool]) -> tuple[Tool, Figure] | None:
    figures = [(tool, outcome) for tool in tools if isinstance(outcome := outcomes[tool], Figure)]
    return min(figures, key=lambda pair: pair[1].seconds) if figures else None
