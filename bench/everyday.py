"""Actions of the kinds that people's own scripts have, timed as those of per_event.py are."""
from checks import every, lines, total
from per_event import TEXT, TRACEPOINT, Action, costs

COUNT = TRACEPOINT.count
COUNTED = total(COUNT)
KEY = TRACEPOINT.key
STRING = f"str({TRACEPOINT.string})"

ACTIONS = [
    Action("process", "count by `pid` and `comm`", "@[pid, comm] = count();", COUNTED),
    Action("probe", "count by `probe` and `comm`", "@[probe, comm] = count();", COUNTED),
    Action("sizes", "`hist()` by `comm`", f"@[comm] = hist({KEY});", COUNTED),
    Action("linear", "`lhist()`", f"@ = lhist({KEY}, 0, 1024, 64);", COUNTED),
    Action("stats", "`stats()` by `pid`", f"@[pid] = stats({KEY});", lines(rf"@\[\d+\]: .*count (= )?{COUNT},.*")),
    Action("increment", "`++` on 1,024 keys", f"@[{KEY}]++;", COUNTED),
    Action("name", "a filter on `comm`", 'if (comm == "load") { @ = count(); }', COUNTED),
    Action("prefix", "a filter on a path's prefix",
           f'if (strncmp({STRING}, "/etc/", 5) == 0) {{ @ = count(); }}', COUNTED),
    Action("remember", "a string kept by `tid`",
           f"@path[tid] = {STRING}; @[@path[tid]] = count(); delete(@path[tid]);",
           every(COUNTED, lines(rf"@\[{TEXT}\]: \d+"))),
    Action("request", "latency by two keys",
           f"@start[pid, {KEY}] = nsecs; @ = hist(nsecs - @start[pid, {KEY}]); delete(@start[pid, {KEY}]);", COUNTED),
]

ROWS = [costs(TRACEPOINT, "everyday", ACTIONS)]
