"""Finds the tests, and gives them ways to run sonde.

A case is a script whose first comments may say:
    // places: host sanitized vms 6.1     where it runs; the first two by default
    // options: -c 'build/tests/shop'     more of the command line
    // status: 1
Its .out file holds the output, standard error first. Blank lines are ignored, and {{...}} is a
regular expression. On the host, a test may trace only processes that it started.
"""
import contextlib
import difflib
import importlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOSTS = ("host", "sanitized")
VMS = ("6.12", "6.1", "latest", "6.17", "6.18", "6.12-rt")
NEW_VMS = tuple(vm for vm in VMS if vm != "6.1")
USUAL_PLACES = VMS[:3] + HOSTS
PLACES = VMS + ("5.10",) + HOSTS
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
UNCOUNTED = "before Linux 6.7 it keeps no count"
WORKLOAD = "build/tests/workload"
SEEK = "tracepoint:syscalls:sys_enter_lseek /pid == cpid && (int32)args.fd == -1/"
place = "host"
SONDE = "build/sonde"


class Skip(Exception):
    pass


def enter(where):
    global place, SONDE
    place = where
    SONDE = str(ROOT / ("build/sanitized/sonde" if where == "sanitized" else "build/sonde"))


def at(*places):
    """Marks a function in suites/ as a test for these places."""

    def mark(function):
        function.places = places
        return function

    return mark


def last_of_all(function):
    """Marks a test that leaves its VM unfit for others."""
    function.is_last = True
    return function


def expect(got, wanted):
    assert got == wanted, f"wanted {str(wanted)[:2000]!r}, got {str(got)[:2000]!r}"


def sonde(*arguments, status=0, timeout=120, keep_remarks=False, **options):
    done = subprocess.run(
        [SONDE, *arguments], capture_output=True, text=True, errors="surrogateescape", timeout=timeout, **options
    )
    assert done.returncode == status, f"status {done.returncode}, not {status}:\n{done.stderr[-3000:]}"
    if not keep_remarks:
        done.stdout, done.stderr = without_remarks(done.stdout), without_remarks(done.stderr)
    return done


def without_remarks(text):
    """Drops what depends on the machine: misses that 6.1 cannot count, and samples that its load delays."""
    text = re.sub(rf"(?m)^.*{UNCOUNTED}.*\n", "", text)
    return re.sub(r"(?m)^.*WARNING: .*a sample was due.*\n.*\n.*\n|^\{.*a sample was due.*\n", "", text)


def shell(command, **options):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stderr[-2000:]}"
    return done


scratch = tempfile.TemporaryDirectory


@contextlib.contextmanager
def started(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(shlex.split(command), **quiet, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def maps(text):
    """The last value of each map in JSON output."""
    found = {}
    for record in records(text):
        if record["type"] in ("map", "stats", "hist", "quantiles"):
            found.update(record["data"])
    return found


def lost(text):
    return {record["kind"]: record["count"] for record in records(text) if record["type"] == "loss"}


def trace(script, command, *options, **more):
    return sonde("-q", "-f", "json", "-e", script, "-c", command, *options, **more).stdout


@contextlib.contextmanager
def running(*arguments, **options):
    """Starts sonde, and waits until it says that its probes are live."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify:
        notify.bind(f"{folder}/ready")
        notify.settimeout(90)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        with subprocess.Popen(
            [SONDE, *arguments], env={**os.environ, "NOTIFY_SOCKET": f"{folder}/ready"}, text=True, **options
        ) as process:
            try:
                expect(notify.recv(64), b"READY=1")
                yield process
            finally:
                process.kill()


def interrupt(process):
    process.send_signal(signal.SIGINT)
    return [text and without_remarks(text) for text in process.communicate(timeout=120)]


def compare(output, expected):
    got = [line.rstrip() for line in output.splitlines() if line.strip()]
    wanted = [line.rstrip() for line in expected.splitlines() if line.strip()]

    def pattern(line):
        return "".join(part if i % 2 else re.escape(part) for i, part in enumerate(re.split(r"\{\{(.*?)\}\}", line)))

    if len(got) != len(wanted) or not all(re.fullmatch(pattern(a), b) for a, b in zip(wanted, got)):
        raise AssertionError("\n".join(difflib.unified_diff(wanted, got, "wanted", "got", lineterm="")))


def header(path):
    return dict(re.findall(r"^// (places|options|status): (.*)$", path.read_text(), re.M))


def run_case(path):
    settings = header(path)
    done = sonde(
        "-q",
        path.name,
        *shlex.split(settings.get("options", "").replace("build/", f"{ROOT}/build/")),
        status=int(settings.get("status", 0)),
        cwd=path.parent,
    )
    compare(done.stderr + done.stdout, path.with_suffix(".out").read_text())


def collect(where):
    for path in sorted((ROOT / "tests/cases").glob("*/*.bt")):
        places = header(path).get("places", " ".join(HOSTS))
        if where in places.replace("new-vms", " ".join(NEW_VMS)).replace("vms", " ".join(VMS)).split():
            yield f"{path.parent.name}/{path.stem}", lambda path=path: run_case(path)
    tests = []
    for path in sorted((ROOT / "tests/suites").glob("*.py")):
        for name, function in vars(importlib.import_module(f"suites.{path.stem}")).items():
            if where in getattr(function, "places", ()):
                tests.append((f"{path.stem}/{name}", function))
    yield from sorted(tests, key=lambda test: hasattr(test[1], "is_last"))
    if where not in HOSTS:
        yield "kernel/log_is_clean", log_is_clean


def log_is_clean():
    log = subprocess.run(["dmesg"], capture_output=True, text=True, check=True).stdout
    expect(re.findall(r".*(?:WARNING:.* CPU|BUG:|Oops|Call Trace|REG INVARIANTS).*", log), [])
