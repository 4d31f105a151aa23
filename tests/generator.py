#!/usr/bin/python3
"""Makes well-typed scripts from a seed, and works out their output without the compiler.

Every piece of a script is a pair: its text, and a function that does the same to a Python state.
Usage, as root: tests/generator.py FIRST_SEED COUNT
"""
import operator
import random
import sys

sys.dont_write_bytecode = True
import harness  # noqa: E402

TYPES = [(bits, signed) for bits in (8, 16, 32, 64) for signed in (False, True)]
WORDS = ["", "a", "net", "network", "exactly8", "x" * 63, "y" * 64 + "z", "y" * 64]
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Fetch chains from rawtracepoint:sys_enter, at the workload's one lseek(-1, 0, 0).
FETCHES = "fd=regs->di:s32 nr=regs->orig_ax:u16 same=(curtask->group_leader->mm->owner->tgid == pid):u8"
FETCHED = [("fd", (32, True), -1), ("nr", (16, False), 8), ("same", (8, False), 1)]
BATCH = 40


def name(kind):
    return f"{'' if kind[1] else 'u'}int{kind[0]}"


def wrap(value, kind):
    value &= (1 << kind[0]) - 1
    return value - (1 << kind[0]) if kind[1] and value >> (kind[0] - 1) else value


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: (a & (1 << 64) - 1) >> (b & 63),
    "/": quotient,
    "%": lambda a, b: a - b * quotient(a, b),
}


def show(value):
    if isinstance(value, tuple):
        return "(" + ", ".join(map(show, value)) + ")"
    return str(value).lower() if isinstance(value, bool) else str(value)


class Script:
    def __init__(self, seed, has_fetches):
        self.random, self.seed = random.Random(seed), seed
        self.fetched = FETCHED if has_fetches else []
        self.integers, self.loop_variables, self.strings, self.macros = [], [], ["$s0", "$s1"], []
        self.names = 0
        # How a map is stored depends on its keys and on what the script does with it.
        self.has_text_keys = self.random.randrange(3) > 0
        self.changes = self.random.choice([["delete", "clear", "+=", "+=", "=", "="], ["delete", "="], ["+=", "="]])

    def literal(self, kind):
        value = wrap(self.random.choice([0, 1, -1, 7, 1 << kind[0] - 1, self.random.getrandbits(64)]), kind)
        return f"({name(kind)})({value})", lambda state: value, kind

    def leaf(self):
        pick = self.random.randrange(5)
        if pick == 0 and self.fetched:
            text, kind, value = self.random.choice(self.fetched)
            return text, lambda state: value, kind
        if pick == 1:
            key, key_of = self.key()
            return f"(int64)@m{self.seed}[{key}]", lambda state: state["@m"].get(key_of(state), 0), (64, True)
        if pick == 2 or not self.integers:
            return self.literal(self.random.choice(TYPES))
        text, kind = self.random.choice(self.integers + self.loop_variables)
        return text, lambda state: state[text], kind

    def key(self):
        text, second = self.string(0) if self.has_text_keys else self.literal((8, True))[:2]
        number = self.random.randrange(3)
        return f"{number}, {text}", lambda state: (number, second(state))

    def binary(self, depth, table):
        (left, a, left_kind), (right, b, right_kind) = self.integer(depth - 1), self.integer(depth - 1)
        symbol = self.random.choice(list(table))
        if symbol in ("/", "%"):  # never by zero
            odd, b = b, lambda state: wrap(odd(state) | 1, right_kind)
            right = f"({name(right_kind)})({right} | ({name(right_kind)})1)"
        both = (64, left_kind[1] or right_kind[1])
        return (
            f"({left} {symbol} {right})",
            lambda state: table[symbol](wrap(a(state), both), wrap(b(state), both)),
            both,
            symbol,
        )

    def integer(self, depth):
        pick = self.random.randrange(8) if depth > 0 else 0
        kind = self.random.choice(TYPES)
        if pick <= 1:
            return self.leaf()
        if pick == 2:
            text, value, _ = self.integer(depth - 1)
            return f"({name(kind)})({text})", lambda state: wrap(value(state), kind), kind
        if pick == 3:
            (test, holds), (yes, a, _), (no, b, _) = self.condition(depth - 1), self.integer(0), self.integer(depth - 1)
            return (
                f"({test} ? ({name(kind)})({yes}) : ({name(kind)})({no}))",
                lambda state: wrap(a(state) if holds(state) else b(state), kind),
                kind,
            )
        if pick == 4:
            text, value, _ = self.integer(depth - 1)
            macro = f"twice{self.seed}_{len(self.macros)}"
            self.macros.append(f"macro {macro}(x) {{ let $t = ({name(kind)})(x); ({name(kind)})($t + $t) }}")
            return f"{macro}({text})", lambda state: wrap(2 * wrap(value(state), kind), kind), kind
        text, value, both, symbol = self.binary(depth, ARITHMETIC)
        kind = (64, both[1] or symbol == "-")
        return text, lambda state: wrap(value(state), kind), kind

    def string(self, depth):
        pick = self.random.randrange(3 if depth > 0 else 2)
        if pick == 0:
            word = self.random.choice(WORDS)
            return f'"{word}"', lambda state: word
        if pick == 1:
            variable = self.random.choice(self.strings)
            return variable, lambda state: state[variable]
        (test, holds), (yes, a), (no, b) = self.condition(depth - 1), self.string(0), self.string(0)
        return f"({test} ? {yes} : {no})", lambda state: a(state) if holds(state) else b(state)

    def condition(self, depth):
        pick = self.random.randrange(-1, 6 if depth > 0 else 4)
        if pick == -1:
            (left, a), (right, b) = self.string(0), self.string(0)
            count = self.random.choice([0, 1, 3, 4, 7, 8, 9, 63, 64, 65, 200])
            written = self.random.choice([count, f"{count} + (nsecs == 0 ? 1 : 0)"])
            left = self.random.choice([left, f"str({left})"])
            return f"(strncmp({left}, {right}, {written}) == 0)", lambda state: a(state)[:count] == b(state)[:count]
        if pick == 0:
            (left, a), (right, b) = self.string(0), self.string(0)
            return f"({left} == {right})", lambda state: a(state) == b(state)
        if pick == 1:
            (left, a), (right, b) = self.key(), self.key()
            return f"(({left}) != ({right}))", lambda state: a(state) != b(state)
        if pick == 2:
            key, key_of = self.key()
            return f"has_key(@m{self.seed}, ({key}))", lambda state: key_of(state) in state["@m"]
        if pick == 5:
            (left, a), (right, b) = self.condition(depth - 1), self.condition(depth - 1)
            return f"(!{left} || {right} && {left})", lambda state: not a(state) or b(state) and a(state)
        return self.binary(depth, COMPARISONS)[:2]

    def assignment(self):
        (variable, kind), (text, value, _) = self.random.choice(self.integers), self.integer(3)
        symbol = self.random.choice(["", "+", "-", "^", "*"])

        def run(state):
            state[variable] = wrap(ARITHMETIC[symbol](state[variable], value(state)) if symbol else value(state), kind)

        return f"{variable} {symbol}= {text};", run

    def string_assignment(self):
        variable, (text, value) = self.random.choice(self.strings), self.string(2)
        return f"{variable} = {text};", lambda state: state.update({variable: value(state)})

    def map_change(self):
        (key, key_of), (text, value, _), change = self.key(), self.integer(2), self.random.choice(self.changes)
        target = f"@m{self.seed}"
        if change == "delete":
            return f"_ = delete({target}, ({key}));", lambda state: state["@m"].pop(key_of(state), None)
        if change == "clear":
            return f"clear({target});", lambda state: state["@m"].clear()

        def run(state):
            before = state["@m"].get(key_of(state), 0) if change == "+=" else 0
            state["@m"][key_of(state)] = wrap(before + value(state), (64, True))

        return f"{target}[{key}] {change} (int64)({text});", run

    def output(self):
        parts = [self.integer(2)[:2], self.string(1), self.condition(1)]
        text = ", ".join(part[0] for part in parts)
        return (
            f"print(({self.seed}, {text}, len(@m{self.seed})));",
            lambda state: state["output"].append(
                show((self.seed, *(part[1](state) for part in parts), len(state["@m"])))
            ),
        )

    def branch(self, depth):
        (test, holds), (yes, a), (no, b) = self.condition(2), self.block(depth - 1), self.block(depth - 1)
        return f"if ({test}) {{ {yes} }} else {{ {no} }}", lambda state: (a if holds(state) else b)(state)

    def loop(self, depth):
        self.names += 1
        variable, count, word = f"$i{self.names}", self.random.randrange(4), self.random.choice(["break", "continue"])
        self.loop_variables.append((variable, (8, True)))
        (first, a), (test, holds), (second, b) = self.block(depth - 1), self.condition(1), self.block(0)
        self.loop_variables.pop()

        def run(state):
            for state[variable] in range(count):
                a(state)
                if not holds(state):
                    b(state)
                elif word == "break":
                    break

        return f"for ({variable} : 0..{count}) {{ {first} if ({test}) {{ {word}; }} {second} }}", run

    def block(self, depth, length=2):
        simple = [self.assignment, self.assignment, self.string_assignment, self.map_change, self.output]
        nested = [lambda: self.branch(depth), lambda: self.loop(depth)] if depth > 0 else []
        statements = [self.random.choice(simple + nested)() for _ in range(self.random.randint(1, length))]
        return " ".join(text for text, _ in statements), lambda state: [run(state) for _, run in statements]

    def clause(self):
        key, key_of = self.key()
        state = {"$s0": "net", "$s1": "y" * 64, "output": []}
        state["@m"] = {key_of(state): 5}
        start = f'$s0 = "net"; $s1 = "{state["$s1"]}"; @m{self.seed}[{key}] = (int64)5;'
        for index in range(self.random.randint(1, 16)):
            text, value, kind = self.literal(self.random.choice(TYPES))
            self.integers.append((f"$v{index}", kind))
            state[f"$v{index}"] = value(state)
            start += f" let $v{index}: {name(kind)} = {text};"
        (body, run), (last, finish) = self.block(2, 6), self.output()
        run(state)
        finish(state)
        head = f"rt:sys_enter {FETCHES} /pid == cpid && args.id == 8/" if self.fetched else "begin"
        return "\n".join(self.macros) + f"\n{head} {{ {start} {body} {last} }}\n", state["output"]


def check(first, count):
    """Each seed is a clause, and so a BPF program, of its own; they are run in batches."""
    for start in range(first, first + count, BATCH):
        has_fetches = start // BATCH % 2
        made = {seed: Script(seed, has_fetches).clause() for seed in range(start, min(start + BATCH, first + count))}
        script = "config = { print_maps_on_exit = false }\n" + "".join(text for text, _ in made.values())
        command = ["-c", f"{harness.WORKLOAD} seek 1"] if has_fetches else []
        lines = harness.sonde("-q", "-", *command, input=script, timeout=600).stdout.splitlines()
        for seed, (text, wanted) in made.items():
            got = [line for line in lines if line.startswith(f"({seed}, ")]
            assert got == wanted, f"seed {seed}:\n{text}\nwanted {wanted}\ngot {got}"


if __name__ == "__main__":
    harness.enter("host")
    check(int(sys.argv[1]), int(sys.argv[2]))
    print(f"{sys.argv[2]} scripts gave the right output")
