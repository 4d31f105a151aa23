"""Bad input, hostile text, and ending at any moment."""
import ctypes
import os
import pty
import random
import resource
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import harness
from harness import HOSTS, SEEK, VMS, WORKLOAD, at, expect, interrupt, records, running, sonde, trace, wait_until

SYS_BPF, BPF_PROG_GET_NEXT_ID, BPF_LINK_GET_NEXT_ID = 321, 11, 31

RUDE = b"a\033[1m\"'\n$(x)`\xff"


@at(*HOSTS)
def output_that_would_block_is_waited_for():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    script = "begin { for ($i : 0..50000) { @[$i] = 1; } }"
    with subprocess.Popen([harness.SONDE, "-q", "-e", script], stdout=writing) as process, open(reading) as lines:
        os.close(writing)
        time.sleep(1)
        expect((sum(line.startswith("@") for line in lines), process.wait()), (50000, 0))


@at(*HOSTS)
def unit_checks():
    subprocess.run(["build/sanitized/unit"], check=True)


@at(*HOSTS)
def a_script_as_people_save_it_runs_the_same():
    clean = '#!/usr/bin/env sonde\n#define N 2\n// größe\nbegin\n{\n    printf("é %d\\n", N);\n}\n'
    assert "U+00A0 (a no-break space)" in sonde("-e", "begin {\u00a0}", status=1).stderr
    expect(sonde("-q", "-", input="// note\rbegin { print(1); }\r").stdout.strip(), "1")
    for text in (clean, clean.replace("\n", "\r\n"), "\ufeff" + clean, clean.replace("    ", "\t"), clean.rstrip()):
        expect(sonde("-q", "-", input=text).stdout.strip(), "é 2")


@at("host")
def input_past_a_limit_is_refused_quickly():
    doubling = "".join(f"macro m{i + 1}() {{ m{i}() + m{i}() }}" for i in range(40))
    for script, reason in [
        (" " * (5 << 20), "limit of 4 MiB"),
        ("begin { print(" + "(" * 100000 + "1" + ")" * 100000 + "); }", "nests more than"),
        ("begin { print(" + "pid + " * 100000 + "1); }", "nests more than"),
        ("macro m0() { pid }" + doubling + "begin { print(m40()); }", "expressions"),
        ("macro m() { m() + m() } begin { m(); }", "macros nest"),
        ("begin { unroll(100) { unroll(100) { unroll(100) { @++; } } } }", "expressions"),
        ("i:s:1 { unroll(100) { unroll(100) { @ = hist(rand); } } }", "more than 100000 operations"),
        ("begin { unroll(101) { @++; } }", "from 1 to 100"),
        ("begin { @a = 1; @a = (@a, @a); }", "cannot take"),
        ("config = { max_probes = 3 } t:sched:* { }", "more than 3 sites"),
    ]:
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        assert reason in sonde("-", input=script, status=1).stderr, reason
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert usage.ru_utime - before < 5, reason  # a bound on runaway work, not a measure of speed


@at(*HOSTS)
def missing_privileges_are_one_message():
    done = subprocess.run(
        ["setpriv", "--bounding-set=-all", "--inh-caps=-all", harness.SONDE, "-e", "begin {}"],
        capture_output=True,
        text=True,
    )
    expect(
        (done.returncode, done.stderr),
        (1, "ERROR: tracing needs root, or the capabilities CAP_BPF and CAP_PERFMON; try sudo\n"),
    )


@at(*HOSTS)
def traced_text_cannot_drive_a_terminal_or_break_json():
    main, side = pty.openpty()
    subprocess.run(
        [
            harness.SONDE,
            "-qe",
            SEEK + r'{ printf("\033[31m%s%s\n", comm, pid ? "\033[0m" : ""); }',
            "-c",
            f"{WORKLOAD} rude",
        ],
        stdout=side,
        check=True,
    )
    expect(os.read(main, 999).rstrip(), b"\033[31ma\\x1b[1m\"'\r\n$(x)`\\xff\033[0m")
    expect(records(trace(SEEK + "{ print(comm); }", f"{WORKLOAD} rude"))[0]["data"], RUDE.decode("latin-1"))


@at(*VMS)
def traced_text_is_never_shell_syntax():
    output = sonde(
        "-q",
        "--unsafe",
        "-e",
        SEEK + r"""{ system("printf '<%%s>' %s '%s' \"%s\" %s", comm, comm, comm, "a b"); }""",
        "-c",
        f"{WORKLOAD} rude",
    ).stdout
    expect(os.fsencode(output).strip(), b"<%s>" % RUDE * 3 + b"<a><b>")


def kernel_ids(command):
    attributes, ids = (ctypes.c_uint32 * 3)(), []
    while ctypes.CDLL(None).syscall(SYS_BPF, command, attributes, ctypes.sizeof(attributes)) == 0:
        attributes[0] = attributes[1]
        ids.append(attributes[0])
    return set(ids)


def leftovers():
    children = [
        path
        for path in Path("/proc").glob("[0-9]*/comm")
        if read_quietly(path) == "workload\n" and ") Z" not in read_quietly(path.with_name("stat"))
    ]
    return (
        read_quietly(Path("/sys/kernel/tracing/enabled_functions")),
        children,
        kernel_ids(BPF_PROG_GET_NEXT_ID),
        kernel_ids(BPF_LINK_GET_NEXT_ID),
        os.listdir("/sys/fs/bpf"),
        Path("/proc/self/mounts").read_text(),
        Path("/sys/kernel/tracing/kprobe_events").read_text(),
    )


def read_quietly(path):
    try:
        return path.read_text()
    except OSError:
        return ""


@at(*VMS)
def no_signal_at_any_moment_leaves_anything_behind():
    with running("-e", "k:vfs_read { }"):
        during = leftovers()
    wait_until(lambda: not any(earlier & now for earlier, now in zip(during[2:4], leftovers()[2:4])))
    assert all(during[2:4]), "the list of programs and links is blind"

    before = leftovers()
    for delay, number in [
        (0.1, signal.SIGKILL),
        (0.5, signal.SIGTERM),
        (0.9, signal.SIGKILL),
        (1.2, signal.SIGINT),
        (2.5, signal.SIGKILL),
    ]:
        with subprocess.Popen(
            [
                harness.SONDE,
                "-qe",
                "k:vfs_r* { @ = count(); } begin { @began = 1; }",
                "-c",
                f"{WORKLOAD} nap 60000000000",
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            time.sleep(delay)
            process.send_signal(number)
            output = process.communicate(timeout=60)[0]
        assert process.returncode == -number or b"@began: 1" in output or b"before tracing began" in output, output
    deadline = time.monotonic() + 20
    while leftovers() != before and time.monotonic() < deadline:
        time.sleep(0.2)
    expect(leftovers(), before)


@at("host")
def a_long_compilation_can_be_interrupted():
    script = "begin { unroll(100) { unroll(100) { @[rand] = 1; } } }"
    with subprocess.Popen([harness.SONDE, "-d", "types", "-e", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        expect(process.wait(), -signal.SIGINT)


@at(*HOSTS)
def signals_print_maps_and_fire_self_probes():
    with running("-q", "-e", "self:signal:SIGUSR1 { @ = count(); print(1); }") as process:
        process.send_signal(signal.SIGUSR1)
        expect(process.stdout.readline(), "1\n")
        expect((interrupt(process)[0].strip(), process.returncode), ("@: 1", 0))


@at(*HOSTS)
def imports_work_but_not_from_where_others_can_write():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lib").mkdir()
        (folder / "lib/m.bt").write_text("macro seven() { 7 }")
        (folder / "lib/t.h").write_text("struct two { short a, b; };")
        (folder / "lib/f.bpf.c").write_text(
            "static const int primes[] = {2, 3, 5, 7};\nint calls;\n"
            "int prime(unsigned n, long *out) { *out = ++calls; return primes[n & 3]; }"
        )
        (folder / "main.bt").write_text(
            'import "lib"; begin { $n = (int64)0; print((seven, sizeof(struct two), prime(2, &$n), $n)); }'
        )
        expect(sonde("-q", f"{name}/main.bt").stdout.strip(), "(7, 4, 5, 1)")
        (folder / "lib").chmod(0o777)
        assert "other users can write" in sonde(f"{name}/main.bt", status=1).stderr


@at(*HOSTS)
def corrupt_files_give_errors_not_crashes():
    chance = random.Random(1)
    for source, script, variable in [
        ("build/tests/shop", "u:{}:settle order->next->item", None),
        ("/sys/kernel/btf/vmlinux", "begin {{ print(curtask->real_parent->comm); }}", "BPFTRACE_BTF"),
    ]:
        whole = Path(source).read_bytes()
        for attempt in range(30 if variable is None else 4):
            damaged = bytearray(whole[: chance.randrange(len(whole))] if attempt % 2 else whole)
            for _ in range(40):
                damaged[chance.randrange(len(damaged))] = chance.randrange(256)
            with tempfile.NamedTemporaryFile() as file:
                file.write(damaged)
                file.flush()
                done = subprocess.run(
                    [harness.SONDE, "--mode", "codegen", "-e", script.format(file.name)],
                    capture_output=True,
                    env={**os.environ, **({variable: file.name} if variable else {})},
                )
            assert done.returncode == 0 or (
                done.returncode == 1 and b"ERROR: " in done.stderr and b"Sanitizer" not in done.stderr
            ), done.stderr
