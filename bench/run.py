#!/usr/bin/python3
"""Measures sonde beside bpftrace, and prints a table. docs/performance.md describes the method."""
import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

sys.dont_write_bytecode = True

import dry_run  # noqa: E402
import everyday  # noqa: E402
import live  # noqa: E402
import long_runs  # noqa: E402
import per_event  # noqa: E402
import printing  # noqa: E402
import unrivalled  # noqa: E402
import whole  # noqa: E402
from compare import Bench, Row, attempt  # noqa: E402
from process import LOAD, ROOT, Tool  # noqa: E402
from table import HEADER  # noqa: E402

TRACEFS = "/sys/kernel/tracing"
# The possible CPUs of each stage's VM.
STAGES = {"host": "", "vm": "2", "crowded": "128"}


def program(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return os.path.abspath(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", metavar="BPFTRACE", nargs="*", type=program, help="a binary to measure against")
    parser.add_argument("--sonde", metavar="PATH", type=program, default=str(ROOT / "build/sonde"))
    parser.add_argument("--rows", metavar="PATTERN", default="",
                        help="run the rows whose names this regular expression matches")
    parser.add_argument("--tools", metavar="DIR", type=Path, help="time --dry-run of each .bt script here")
    parser.add_argument("--runs", type=int, help="runs of each tool on each row (5, and 1 in the VM)")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, default=120, help="the limit of one run")
    parser.add_argument("--stage", choices=STAGES, help=argparse.SUPPRESS)
    return parser.parse_args()


def chosen_rows(options: argparse.Namespace, stage: str) -> list[Row]:
    if stage == "host":
        rows = whole.START_ROWS + live.ROWS + per_event.ROWS + everyday.ROWS + long_runs.ROWS
        rows += printing.ROWS + whole.LARGE_ROWS
    elif stage == "crowded":
        rows = long_runs.CROWDED_ROWS
    else:
        rows = whole.VM_ROWS + live.VM_ROWS + per_event.VM_ROWS + unrivalled.VM_ROWS
        rows += [dry_run.row(options.tools)] if options.tools else []
    return [row for row in rows if re.search(options.rows, row.name)]


def tool_at(path: str, timeout: float) -> Tool:
    banner = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=timeout).stdout
    version = re.search(r"\d+\.\d+", banner)
    return Tool(version[0] if version else path, path, timeout)


def measure(options: argparse.Namespace) -> int:
    if not os.path.exists(f"{TRACEFS}/events"):
        subprocess.run(["mount", "-t", "tracefs", "none", TRACEFS], check=True)
    bench = Bench(Tool("sonde", options.sonde, options.timeout),
                  [tool_at(path, options.timeout) for path in options.peers],
                  options.runs or (5 if options.stage == "host" else 1))
    # Brings each tool's files into the page cache.
    for tool in bench.tools:
        attempt(whole.BEGIN, tool)
    status = 0
    for row in chosen_rows(options, options.stage):
        for line in row.report(bench):
            print(line, flush=True)
            status |= "| FAILED |" in line
    return status


def launch(stage: str) -> int:
    """Runs this program again, where tracefs can be mounted without the machine seeing it."""
    command = [os.path.abspath(__file__), "--stage", stage, *sys.argv[1:]]
    if stage == "host":
        return subprocess.call(["unshare", "--mount", *command])
    return subprocess.call([str(ROOT / "scripts/vm"), "-k", "6.12", "-s", STAGES[stage], shlex.join(command)])


def main() -> int:
    options = parse_options()
    if options.stage:
        return measure(options)
    stages = [stage for stage in STAGES if chosen_rows(options, stage)]
    if not stages:
        sys.exit("No row matches. docs/performance.md has their names.")
    if not os.path.exists(LOAD):
        sys.exit(f"{LOAD} is missing; make bench builds it.")
    if "host" in stages and os.geteuid() != 0:
        sys.exit("The rows outside the VM need root.")
    print(HEADER, flush=True)
    return max(abs(launch(stage)) for stage in stages)


if __name__ == "__main__":
    sys.exit(main())
