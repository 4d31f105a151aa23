#!/usr/bin/python3
"""Makes sequences of statements on one map from a seed, and works out what each print must show.

Usage, as root: tests/map_orders.py FIRST_SEED COUNT
"""
import random
import sys

sys.dont_write_bytecode = True
import harness  # noqa: E402

SIZES = [1, 3, 3, 100, 4500]  # the last is past the preallocated entries of a wide key
PROBES = ["begin", "end", "interval:ms:1", harness.SEEK]
# How a value is written, and what that does to the old one.
WRITES = {"= {}": lambda old, new: new, "+= {}": int.__add__, "= sum({})": int.__add__, "= max({})": max}
# How a key is written, and how it is printed.
KEYS = {"{}": "{}", "{}, 1": "{},1", '{}, "x", 1, 2': "{},x,1,2", '{}, "x", 1, 2, 3, 4, 5': "{},x,1,2,3,4,5"}


def make(seed):
    """Returns the script, and the maps that it prints."""
    choose = random.Random(seed).choice
    size, probe, write, key = choose(SIZES), choose(PROBES), choose(list(WRITES)), choose(list(KEYS))
    model, prints = dict.fromkeys(range(size), 1), []
    statements = [f"for $i : 0..{size} {{ @m[{key.format('(int64)$i')}] {write.format('(int64)1')}; }}"]

    def show():
        prints.extend([{KEYS[key].format(number): value for number, value in model.items()}] if model else [])

    for step in range(choose(range(1, 7))):
        number, action = choose([0, size - 1, size]), choose(["write", "write", "delete", "print", "clear", "zero"])
        if action == "write":
            statements.append(f"@m[{key.format(number)}] {write.format(step + 2)};")
            model[number] = WRITES[write](model.get(number, 0), step + 2)
        elif action == "delete":
            statements.append(f"_ = delete(@m[{key.format(number)}]);")
            model.pop(number, None)
        elif action == "print":
            statements.append("print(@m);")
            show()
        else:
            statements.append(f"{action}(@m);")
            model = dict.fromkeys(model, 0) if action == "zero" else {}
    show()
    return f"{probe} {{ {' '.join(statements)} {'exit();' * probe.startswith('interval')} }}", prints


def check(first, count):
    for seed in range(first, first + count):
        script, wanted = make(seed)
        command = "sleep 10" if script.startswith("interval") else f"{harness.WORKLOAD} seek 1"
        records = harness.records(harness.trace(script, command))
        got = [record["data"]["@m"] for record in records if record["type"] == "map" and record["data"].get("@m")]
        sizes = [[len(each) for each in maps] for maps in (wanted, got)]
        assert got == wanted, f"seed {seed}: {script}\nsizes {sizes}; wanted {wanted!s:.300}\ngot {got!s:.300}"


if __name__ == "__main__":
    harness.enter("host")
    check(int(sys.argv[1]), int(sys.argv[2]))
    print(f"{sys.argv[2]} sequences printed the right maps")
