#!/usr/bin/python3
"""prototypes.py SEED COUNT [PATTERN]: checks sonde against random prototypes and calls.

For each toolchain whose name matches, it builds COUNT functions, calls each once with known values,
and holds sonde's default lines for the entry and the return against them. A value may be refused,
but never wrong. The truth is the generated source, and no calling convention is written here.
"""
import collections
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

BATCH = 250
CLANG = shutil.which("clang-19") or "clang"
TOOLCHAINS = {
    **{
        f"{name} {level}": (language, [*command, level, "-g", "-w", "-Wno-psabi", "-o", "program"])
        for name, language, command in [
            ("gcc", "c", ["gcc"]),
            ("clang", "c", [CLANG]),
            ("g++", "cc", ["g++", "-std=c++17"]),
            ("clang++", "cc", [CLANG, "--driver-mode=g++", "-std=c++17"]),
        ]
        for level in ("-O0", "-O2")
    },
    "rustc -O0": ("rs", ["rustc", "-g", "-Awarnings", "-o", "program"]),
    "rustc -O2": ("rs", ["rustc", "-g", "-Awarnings", "-Copt-level=2", "-o", "program"]),
    "go -O0": ("go", ["go", "build", "-gcflags=-N -l", "-o", "program"]),
    "go -O2": ("go", ["go", "build", "-o", "program"]),
}
# What makes a C++ class pass by value, or by hidden reference.
SPECIAL_MEMBERS = [
    "", "", "", "",
    "~T() { sink = 1; }",
    "~T() = default;",
    "T() {} T(const T &other) { __builtin_memcpy((void *)this, &other, sizeof other); }",
    "T() = default; T(const T &) = default;",
    "T() = default; T(const T &) = delete; T(T &&) = default;",
    "virtual int kind() { return 1; }",
]


@dataclass
class Type:
    kind: str  # int, bool, pointer, float, struct or array
    name: str
    bits: int = 0
    signed: bool = False
    fields: tuple = ()
    count: int = 0


class Generator:
    def __init__(self, language, seed):
        self.language, self.random, self.definitions = language, random.Random(f"{language} {seed}"), []

    def spell(self, c, rust, go):
        return {"rs": rust, "go": go}.get(self.language, c)

    def integer(self):
        bits, signed = self.random.choice([8, 16, 32, 32, 64, 64]), self.random.random() < 0.5
        prefix = "" if signed else "u"
        name = self.spell(f"{prefix}int{bits}_t", f"{prefix or 'i'}{bits}", f"{prefix}int{bits}")
        return Type("int", name, bits, signed)

    def scalar(self):
        roll = self.random.random()
        if roll < 0.55:
            return self.integer()
        if roll < 0.62:
            return Type("bool", "bool")
        if roll < 0.74:
            return Type("pointer", self.spell("void *", "*const i64", "unsafe.Pointer"))
        if roll < 0.77 and self.language != "go":
            return Type("int", self.spell("__uint128_t", "u128", ""), 128)
        names = self.spell(
            ["float", "double", "double", "long double", "_Complex float", "_Complex double", "_Complex long double"],
            ["f32", "f64"],
            ["float32", "float64", "complex64", "complex128"],
        )
        return Type("float", self.random.choice(names))

    def member(self, depth):
        roll = self.random.random()
        if roll < 0.15 and depth:
            return self.struct(depth - 1)
        if roll < 0.27:
            return Type("array", "", fields=(self.integer(),), count=self.random.randint(1, 3))
        return self.scalar()

    def declare(self, name, type):
        if type.kind != "array":
            return self.spell(f"{type.name} {name}", f"{name}: {type.name}", f"{name} {type.name}")
        element, count = type.fields[0].name, type.count
        return self.spell(f"{element} {name}[{count}]", f"{name}: [{element}; {count}]", f"{name} [{count}]{element}")

    def struct(self, depth=2):
        fields = tuple(self.member(depth) for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 4])))
        name = f"S{len(self.definitions)}"
        members = [self.declare(f"m{i}", field) for i, field in enumerate(fields)]
        alignment = self.random.choice([0] * 12 + [16, 32, 64])
        layout = f"__attribute__((aligned({alignment})))" if alignment else ""
        if not alignment and self.random.random() < 0.06 and all(field.kind != "struct" for field in fields):
            layout = "__attribute__((packed))"
        special = self.random.choice(SPECIAL_MEMBERS).replace("T", name) if self.language == "cc" else ""
        if "delete" in special and depth < 2:
            special = ""  # the class around it could not be passed at all
        representation = f"#[repr(align({alignment}))]" if alignment else self.random.choice(["", "", "#[repr(C)]"])
        self.definitions.append(
            self.spell(
                f"typedef struct {layout} {name} {{ {special} {''.join(m + '; ' for m in members)} }} {name};",
                f"{representation} pub struct {name} {{ {', '.join(members)} }}",
                f"type {name} struct {{ {'; '.join(members)} }}",
            )
        )
        return Type("struct", name, fields=fields)

    def type(self):
        return self.struct() if self.random.random() < 0.25 else self.scalar()

    def value(self, type):
        """As sonde's JSON has it, with None for a number that it cannot show."""
        if type.kind == "int" and type.bits == 128:
            return [self.random.getrandbits(63), self.random.getrandbits(63)]
        if type.kind == "int":
            return self.random.getrandbits(type.bits - 1) * (self.random.choice([1, -1]) if type.signed else 2)
        if type.kind == "struct":
            return {f"m{i}": self.value(field) for i, field in enumerate(type.fields)}
        if type.kind == "array":
            return [self.value(type.fields[0]) for _ in range(type.count)]
        # Go's collector must not take it for a pointer of its own.
        return {"bool": self.random.random() < 0.5, "pointer": (1 << 46) + self.random.getrandbits(40)}.get(type.kind)

    def literal(self, type, value):
        if type.kind == "struct":
            parts = ", ".join(f"{name}: {self.literal(field, value[name])}" for name, field in zip(value, type.fields))
            return f"{type.name} {{ {parts} }}"
        if type.kind == "array":
            parts = ", ".join(map(str, value))
            return self.spell("", f"[{parts}]", f"[{type.count}]{type.fields[0].name}{{{parts}}}")
        if type.bits == 128:
            return self.spell(f"((__uint128_t){value[1]} << 64 | {value[0]})", f"{value[1] << 64 | value[0]}", "")
        if type.kind == "pointer":
            return self.spell(f"(void *){value}", f"{value}usize as *const i64", f"unsafe.Pointer(uintptr({value}))")
        if type.kind == "int":
            return f"{value}{self.spell('L' if type.signed else 'UL', '', '')}"
        return "1.5" if type.kind == "float" else str(value).lower()

    def assignments(self, place, type, value):
        if type.kind == "struct":
            return "".join(self.assignments(f"{place}.{name}", f, value[name]) for name, f in zip(value, type.fields))
        if type.kind == "array":
            return "".join(self.assignments(f"{place}[{i}]", type.fields[0], each) for i, each in enumerate(value))
        return f"{place} = {self.literal(type, value)}; "

    def function(self, name):
        """Returns its definition, a call of it, and the values that sonde should show."""
        types = [self.type() for _ in range(self.random.choice([1, 2, 3, 4, 5, 6, 8, 10, 14]))]
        result = self.type() if self.random.random() < 0.85 else None
        values = [self.value(type) for type in types]
        returned = self.value(result) if result else None
        parameters = ", ".join(self.declare(f"p{i}", type) for i, type in enumerate(types))
        write = {"rs": self.rust_function, "go": self.go_function}.get(self.language, self.c_function)
        wanted = {f"p{i}": pair for i, pair in enumerate(zip(types, values))}
        return *write(name, parameters, types, values, result, returned), wanted, (result, returned)

    def c_function(self, name, parameters, types, values, result, returned):
        # An optimizer treats a parameter whose address is taken, and one that is only read, differently.
        body = "".join(
            f"keep(&p{i}); " if type.kind in ("struct", "float") or self.random.random() < 0.2 else
            f"sink = (long)p{i}; "
            for i, type in enumerate(types)
        )
        if result:
            body += f"{result.name} r; {self.assignments('r', result, returned)} keep(&r); return r;"
        setup = "".join(f"{t.name} v{i}; {self.assignments(f'v{i}', t, v)} keep(&v{i}); "
                        for i, (t, v) in enumerate(zip(types, values)))
        moved = "static_cast<{0} &&>(v{1})" if self.language == "cc" else "v{1}"
        call = f"{name}({', '.join(moved.format(type.name, i) for i, type in enumerate(types))})"
        call = f"{result.name} r = {call}; keep(&r);" if result else f"{call};"
        linkage = self.random.choice(["", "", "", "static"])
        definition = f"{linkage} __attribute__((noinline)) {result.name if result else 'void'} {name}({parameters})"
        return f"{definition} {{ {body} }}\nvoid call_{name}(void) {{ {setup}{call} }}", f"call_{name}();"

    def rust_function(self, name, parameters, types, values, result, returned):
        body = "".join(f"keep(&p{i}); " if self.random.random() < 0.3 else f"hide(p{i}); " for i in range(len(types)))
        body += f"hide({self.literal(result, returned)})" if result else ""
        arguments = ", ".join(f"hide({self.literal(type, value)})" for type, value in zip(types, values))
        linkage = self.random.choice(["pub", "pub", "#[no_mangle] pub", '#[no_mangle] pub extern "C"'])
        definition = f"#[inline(never)] {linkage} fn {name}({parameters}){f' -> {result.name}' if result else ''}"
        caller = f"#[inline(never)] fn call_{name}() {{ keep(&{name}({arguments})); }}"
        return f"{definition} {{ sink({name[1:]}); {body} }}\n{caller}", f"call_{name}();"

    def go_function(self, name, parameters, types, values, result, returned):
        body = "".join(f"sink = p{i}; " for i in range(len(types)) if self.random.random() < 0.8)
        body += f"return {self.literal(result, returned)}" if result else ""
        arguments = ", ".join(self.literal(type, value) for type, value in zip(types, values))
        definition = f"//go:noinline\nfunc {name}({parameters}) {result.name if result else ''} {{ {body} }}"
        return definition, f"{name}({arguments});"

    def program(self, functions):
        opening = self.spell(
            "#include <stdbool.h>\n#include <stdint.h>\nvolatile long sink;\n"
            '#define keep(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")',
            'fn keep<T>(p: &T) { unsafe { std::arch::asm!("/* {} */", in(reg) p as *const T) } }\n'
            "fn hide<T>(v: T) -> T { let r = unsafe { std::ptr::read_volatile(&v) }; std::mem::forget(v); r }\n"
            "fn sink(n: u32) { hide(n); }",
            'package main\nimport "unsafe"\nvar sink interface{} = unsafe.Pointer(nil)',
        )
        main = self.spell("int main(void)", "fn main()", "func main()")
        calls = "\n".join(function[1] for function in functions)
        return "\n".join([opening, *self.definitions, *(f[0] for f in functions), f"{main} {{\n{calls}\n}}\n"])


def agrees(got, wanted):
    """A class can have members that the source does not show, such as its vtable."""
    if isinstance(wanted, dict):
        return isinstance(got, dict) and all(name in got and agrees(got[name], wanted[name]) for name in wanted)
    return got == wanted


def judge(counts, role, where, got, type, value):
    group = "scalar" if type.kind in ("int", "bool", "pointer") and type.bits < 128 else type.kind
    counts[f"{group} {role}s"] += 1
    if got is None:
        return []
    counts[f"{group} {role}s read"] += 1
    return [] if agrees(got, value) else [f"{where}: {got}, not {value}"]


def check_batch(sonde, toolchain, seed, count, counts, folder):
    language, command = TOOLCHAINS[toolchain]
    generator = Generator(language, seed)
    functions = [generator.function(f"f{number}") for number in range(count)]
    Path(folder, f"program.{language}").write_text(generator.program(functions))
    environment = {**os.environ, "GOCACHE": f"{tempfile.gettempdir()}/sonde-go-cache"}
    built = subprocess.run([*command, f"program.{language}"], cwd=folder, env=environment, capture_output=True)
    assert built.returncode == 0, built.stderr[:1500].decode(errors="replace")

    patterns = {"go": ["main.f*"], "rs": ['"program::f*"', "f*"], "cc": ['cpp:"f*"']}.get(language, ["f*"])
    probes = [", ".join(f"{kind}:./program:{pattern}" for pattern in patterns) for kind in ("uprobe", "uretprobe")]
    script = f"{probes[0]} /pid == cpid/; {probes[1]} /pid == cpid/"
    done = subprocess.run([sonde, "-q", "-f", "json", "-e", script, "-c", "./program"], cwd=folder,
                          capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    lines = collections.defaultdict(list)
    for record in map(json.loads, done.stdout.splitlines()):
        found = record["type"] == "event" and re.search(r"\bf(\d+)\b", record["data"]["probe"])
        if found:
            lines[int(found[1])].append(record["data"]["args"])

    wrong = []
    for number, (_, _, wanted, (result, returned)) in enumerate(functions):
        where = f"{toolchain}, seed {seed}, f{number}"
        counts["functions"] += 1
        if len(lines[number]) != 2:
            wrong.append(f"{where}: {len(lines[number])} lines, not 2")
            continue
        entry, leaving = lines[number]
        for name, (type, value) in wanted.items():
            wrong += judge(counts, "parameter", f"{where}, {name}", entry.get(name), type, value)
            if name not in entry:
                wrong.append(f"{where}: {name} is left out")
            elif leaving.get(name) is not None and not agrees(leaving[name], value):
                wrong.append(f"{where}, {name} at the return: {leaving[name]}, not {value}")
        if result:
            wrong += judge(counts, "result", f"{where}, retval", leaving.get("retval"), result, returned)
        elif "retval" in leaving:
            wrong.append(f"{where}: it has a retval")
    return wrong


def check(sonde, toolchain, seed, count):
    """Returns the wrong values, and how many of each kind there were and were read."""
    wrong, counts = [], collections.Counter()
    for first in range(0, count, BATCH):
        with tempfile.TemporaryDirectory() as folder:
            wrong += check_batch(sonde, toolchain, seed + first, min(BATCH, count - first), counts,
                                 os.environ.get("KEEP_IN", folder))
    return wrong, counts


def share(counts, group):
    return counts[f"{group} read"] / max(counts[group], 1)


def main():
    sonde = os.environ.get("SONDE", str(Path(__file__).resolve().parent.parent / "build/sonde"))
    failed, totals = False, collections.Counter()
    for toolchain in filter(re.compile("".join(sys.argv[3:])).search, TOOLCHAINS):
        wrong, counts = check(sonde, toolchain, int(sys.argv[1]), int(sys.argv[2]))
        groups = [f"{kind} {role}" for role in ("parameters", "results") for kind in ("scalar", "struct")]
        print(f"{toolchain}: {counts['functions']} functions, {len(wrong)} wrong; read",
              ", ".join(f"{share(counts, group):.1%} of {group}" for group in groups), flush=True)
        print("".join(f"    {line[:200]}\n" for line in wrong[:5]), end="")
        failed |= bool(wrong)
        totals.update(counts)
    print(f"in all: {totals['functions']} functions, {share(totals, 'scalar parameters'):.1%} of scalar parameters")
    return failed or share(totals, "scalar parameters") < 0.95


if __name__ == "__main__":
    sys.exit(main())
