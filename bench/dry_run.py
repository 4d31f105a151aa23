"""The row that compiles, attaches and detaches each script of a folder."""
import statistics
from collections.abc import Iterator
from pathlib import Path

from checks import every
from compare import Bench, Figure, Row, fastest
from table import Goal, comparison, describe, line, times, verdict
from whole import process_time

MEAN_GOAL = 5
EACH_GOAL = 2


def summary(ratios: dict[str, float], failures: int) -> Iterator[str]:
    if not ratios:
        return
    mean = statistics.geometric_mean(ratios.values())
    worst = min(ratios, key=ratios.__getitem__)
    yield line(f"VM: `--dry-run`, geometric mean of {len(ratios)} scripts", f"fails on {failures} more", "",
               times(mean), f"{MEAN_GOAL}x", verdict(mean >= MEAN_GOAL and not failures))
    yield line(f"VM: `--dry-run`, the worst ({worst})", "", "", times(ratios[worst]), f"{EACH_GOAL}x",
               verdict(ratios[worst] >= EACH_GOAL))


def row(folder: Path) -> Row:
    def report(bench: Bench) -> Iterator[str]:
        ratios: dict[str, float] = {}
        failures = 0
        for script in sorted(folder.glob("*.bt")):
            outcomes = bench.compare(process_time(["--dry-run", str(script)], every()))
            title = f"VM: `--dry-run` {script.name}"
            ours, peer = outcomes[bench.sonde], fastest(outcomes, bench.peers)
            if peer or isinstance(ours, Figure):
                yield comparison(title, bench, outcomes, Goal(EACH_GOAL))
            else:
                yield line(title, describe(ours), "", "", "", "no tool runs it")
            if peer and isinstance(ours, Figure) and not ours.is_lower_bound:
                ratios[script.name] = peer[1].seconds / ours.seconds
            elif peer:
                failures += 1
        yield from summary(ratios, failures)
    return Row("vm-tools", report)
