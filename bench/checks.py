"""Checks of a tracer's output against what the workload is known to do."""
import re
from collections.abc import Callable

from process import Failed

Check = Callable[[str], None]

MAP_VALUE = re.compile(r"^(?:@.*|\]): (\d+)$", re.MULTILINE)
BUCKET_COUNT = re.compile(r"^[\[(].*[\])] +(\d+) \|", re.MULTILINE)


def require(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise Failed(f"wrong output: {found:,} {what}, not {expected:,}")


def lines(pattern: str, expected: int = 1) -> Check:
    """So many whole lines match the pattern."""
    def check(output: str) -> None:
        require("matching lines", len(re.findall(f"^{pattern}$", output, re.MULTILINE)), expected)
    return check


def total(expected: int) -> Check:
    """The values of all maps and the counts of all buckets add up to this."""
    def check(output: str) -> None:
        require("in total", sum(map(int, MAP_VALUE.findall(output) + BUCKET_COUNT.findall(output))), expected)
    return check


def every(*checks: Check) -> Check:
    def check(output: str) -> None:
        for one in checks:
            one(output)
    return check
