#!/usr/bin/python3
"""Makes scripts from a seed in which two threads race on many maps, while a timer drains them into a reader
that may stall. Whatever the interleaving, each event must be reported once, under its own key.

Usage, as root: tests/map_races.py FIRST_SEED COUNT
"""
import collections
import random
import sys
import time

sys.dont_write_bytecode = True
import harness  # noqa: E402

# How an event is counted, and how a script reads the count back.
WRITES = {"++": True, " += 1": True, " = count()": True, " = sum(1)": True, " = hist(7)": False, " = stats(1)": False}
# What follows the number in a key.
KEY_TAILS = ["", ", 1", ", comm", ", 1, 2, 3, 4, 5"]
DRAINS = [
    "",
    "print(@m); clear(@m);",
    "print(@m); zero(@m);",
    "print(@m); @lengths = max(len(@m)); clear(@m);",
    "if (len(@m) > 2) { print(@m); clear(@m); }",
]
WALK = "for ($kv : @m) { @m_walked[$kv.0] = sum((int64)$kv.1); } clear(@m);"
# Entries come and go beside the others, and each must read back as it was written.
CHURN = """@c[tid, args.offset % 5] = (args.offset, tid, args.offset);
    if (@c[tid, args.offset % 5] != (args.offset, tid, args.offset)) { @wrong = count(); }
    if (args.offset % 3 && !delete(@c, (tid, args.offset % 5))) { @wrong = count(); }"""


def weight(value):
    if isinstance(value, dict):
        return value["count"]
    return sum(map(weight, value)) if isinstance(value, list) else value


def make(choose):
    """Returns the script, and the number of keys of each map."""
    keys, writes, drains = {}, [CHURN], []
    for name in (f"@m{number}" for number in range(choose([1, 3, 12]))):
        keys[name], write = choose([1, 7, 3000]), choose(list(WRITES))
        writes.append(f"{name}[args.offset % {keys[name]}{choose(KEY_TAILS)}]{write};")
        drains.append(choose(DRAINS + [WALK] * WRITES[write]).replace("@m", name))
    flood = choose(["", 'printf("%0200d", 1);'])
    timer = f"interval:ms:{choose([1, 20])} {{ {' '.join(drains)} }}"
    return f"{harness.SEEK} {{ {' '.join(writes)} {flood} }} {timer} end {{ clear(@c); }}", keys


def check(first, count, events):
    for seed in range(first, first + count):
        choose = random.Random(seed).choice
        script, keys = make(choose)
        with harness.running("-q", "-f", "json", "-e", script, "-c", f"{harness.WORKLOAD} seek {events} 2") as process:
            time.sleep(choose([0, 0.5]))
            records = harness.records("".join(line for line in process.stdout if '"printf"' not in line))

        totals = collections.Counter()
        for name, rows in (item for record in records if record["type"] in ("map", "hist", "stats")
                           for item in record["data"].items() if item[0] != "@lengths"):
            assert name != "@wrong", f"seed {seed}: {script}"
            for key, value in rows.items():
                totals[name.removesuffix("_walked"), int(key.split(",")[0])] += weight(value)
        wanted = {(name, key): 2 * len(range(key, events, size)) for name, size in keys.items() for key in range(size)}
        wrong = [(key, totals[key], wanted.get(key)) for key in {*wanted, *totals} if totals[key] != wanted.get(key)]
        losses = {record["kind"] for record in records if record["type"] == "loss"}
        assert not wrong, f"seed {seed}: {script}\n{len(wrong)} wrong, such as {wrong[:5]}; lost {losses}"


if __name__ == "__main__":
    harness.enter("host")
    check(int(sys.argv[1]), int(sys.argv[2]), 200000)
    print(f"{sys.argv[2]} scripts reported each event once")
