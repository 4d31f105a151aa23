"""What leaves the machine: flame graphs, metrics, packages, and the manual."""
import contextlib
import json
import re
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
import xml.etree.ElementTree
from pathlib import Path

import harness
from harness import DIRECT, HOSTS, SEEK, WORKLOAD, at, expect, free_port, running, sonde


@at(*HOSTS)
def a_flame_graph_is_sound_svg_with_the_right_counts():
    done = subprocess.run(
        [
            harness.SONDE,
            "-q",
            "-f",
            "flamegraph",
            "-e",
            SEEK + '{ @[comm, "<&>", kstack] = sum(5); } end { print(1); }',
            "-c",
            f"{WORKLOAD} rude",
        ],
        capture_output=True,
        check=True,
    )
    boxes = xml.etree.ElementTree.fromstring(done.stdout).findall("{*}g")
    expect([box[0].text for box in boxes[:3]], [f"{name} (5, 100.00%)" for name in ("all", "a [1m\"' $(x)`?", "<&>")])
    expect(({box.get("data-kind") for box in boxes[3:]}, done.stderr), ({"k"}, b"1\n"))


def get(port, path):
    return DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=10).read().decode()


@at(*HOSTS)
def metrics_pass_promtool_despite_a_stalled_client():
    port = free_port()
    script = (
        'begin { @calls["a\\"\\n", 7] = count(); @size = hist(5); @size = hist(6); @wait = quantiles(9); @level = -3; }'
    )
    with running("-q", "--metrics", str(port), "-e", script), socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.send(b"GET /met")
        text = get(port, "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True, capture_output=True)
    for line in (
        'sonde_calls_total{key0="a\\"\\n",key1="7"} 1',
        'sonde_size_bucket{le="3"} 0',
        'sonde_size_bucket{le="7"} 2',
        "sonde_size_sum 11",
        "sonde_wait_sum 9",
        'sonde_wait{quantile="0.99"} 9',
        "sonde_level -3",
    ):
        assert line in text.splitlines(), line


@at(*HOSTS)
def metrics_keep_every_row_and_name_despite_idle_clients():
    port = free_port()
    script = """begin {
        @losses = count(); @lat = hist(3); @lat_count = 7; @text = "hi";
        @at[usym(8)] = 1; @level[ksym(1), 1] = 1; @same[strftime("%Y", 1)] = 3; @same[strftime("%Y", 2)] = 4;
        @added[strftime("%Y", 1)] += 3; @added[strftime("%Y", 2)] += 4;
    }"""
    with running("-q", "--metrics", str(port), "-e", script), contextlib.ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        text = get(port, "/metrics")
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    expect(len({name for name, _ in samples}), len(samples))

    def values(prefix):
        return sorted(value for name, value in samples if name.startswith(prefix))

    expect([values(f"sonde_{name}") for name in ("losses_map", "lat_count", "same", "added", 'text{sonde_value="hi"')],
           [["1"], ["1", "7"], ["3", "4"], ["7"], ["1"]])


@at("host")
def prometheus_sums_two_processes():
    first, second, server = free_port(), free_port(), free_port()

    def serve(port, count):
        script = "t:syscalls:sys_enter_lseek /(int32)args.fd == -1/ { @seeks[comm] = count(); }"
        return running(
            "-q",
            "--follow",
            "--metrics",
            str(port),
            "-e",
            script,
            "-c",
            f"sh -c '{WORKLOAD} seek {count}; exec sleep 99'",
        )

    with tempfile.TemporaryDirectory() as folder, serve(first, 1200), serve(second, 34):
        Path(folder, "c.yml").write_text(
            json.dumps(
                {
                    "scrape_configs": [
                        {
                            "job_name": "sonde",
                            "scrape_interval": "1s",
                            "static_configs": [{"targets": [f"127.0.0.1:{first}", f"127.0.0.1:{second}"]}],
                        }
                    ]
                }
            )
        )
        prometheus = subprocess.Popen(
            [
                "prometheus",
                f"--config.file={folder}/c.yml",
                f"--storage.tsdb.path={folder}/data",
                f"--web.listen-address=127.0.0.1:{server}",
            ],
            stderr=subprocess.DEVNULL,
        )
        try:
            query, total = urllib.parse.quote('sum(sonde_seeks_total{comm="workload"})'), None
            for _ in range(120):
                time.sleep(0.5)
                try:
                    total = json.loads(get(server, f"/api/v1/query?query={query}"))["data"]["result"][0]["value"][1]
                except (OSError, IndexError):
                    continue
                if total == "1234":
                    break
            expect(total, "1234")
        finally:
            prometheus.terminate()
            prometheus.wait()


def main_job(program):
    output = subprocess.run(
        [program, "-qe", "hrtimer_nanosleep rqtp->tv_sec", "-c", "sleep 1"], cwd="/", capture_output=True, text=True
    )
    assert re.fullmatch(r" +\d\.\d{6} sleep/\d+ hrtimer_nanosleep: tv_sec=1\n+", output.stdout), output


@at("6.12")
def the_package_installs_and_runs():
    (package,) = Path("build").glob("sonde_*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, "/tmp/package"], check=True)
    main_job("/tmp/package/usr/bin/sonde")
    depends = subprocess.run(["dpkg-deb", "--field", package, "Depends"], capture_output=True, text=True).stdout
    assert all(name in depends for name in ("libbpf1", "libdw1", "libedit2")), depends


@at("6.12")
def an_install_from_a_clone_runs():
    main_job(f"{harness.ROOT}/build/from-clone/installed/usr/local/bin/sonde")


@at("host")
def uninstall_removes_all_that_install_made():
    with tempfile.TemporaryDirectory() as folder:
        for target, is_filled in (("install", True), ("uninstall", False)):
            subprocess.run(["make", "-s", target, f"DESTDIR={folder}", "PREFIX=/opt/x"], check=True)
            expect(any(path.is_file() for path in Path(folder).rglob("*")), is_filled)


@at("host")
def the_shell_completes_probe_names():
    words = subprocess.run(
        [
            "bash",
            "-c",
            f"PATH={harness.ROOT}/build:$PATH; . packaging/completion.bash; "
            "COMP_LINE='sonde -l tracepoint:sched:sched_swi'; COMP_POINT=99; _sonde; echo ${COMPREPLY[@]}",
        ],
        capture_output=True,
        text=True,
    ).stdout
    expect(words, "sched_switch\n")


@at("host")
def the_builtin_reference_is_current():
    expect(Path("docs/builtins.md").read_text(), sonde("--builtins").stdout)


@at(*HOSTS)
def the_manuals_examples_print_what_it_says():
    examples = [
        pair
        for page in Path("docs").glob("*.md")
        for pair in re.findall(r"```bpftrace\n((?:(?!```).)*)```\n\n```output\n(.*?)```", page.read_text(), re.S)
    ]
    assert len(examples) >= 8
    for script, output in examples:
        harness.compare(sonde("-q", "-", input=script).stdout, output)


@at("host")
def formatting_keeps_the_meaning_and_is_stable():
    for path in [*Path("examples").glob("*.bt"), *Path("tests/cases/language").glob("*.bt")]:
        once = sonde("--fmt", path).stdout
        expect(sonde("--fmt", "-", input=once).stdout, once)
        expect(re.sub(r"[\s\\]", "", once), re.sub(r"[\s\\]", "", path.read_text()))
    expect(
        sonde("--fmt", "-e", "k:a,k:b x->y:u8 /pid>1/{if($a){@[1,2]=-(int8)1;}else{f()}}").stdout,
        "k:a,\nk:b x->y:u8 /pid > 1/ {\n  if ($a) {\n    @[1, 2] = -(int8)1;\n  } else {\n    f()\n  }\n}\n",
    )
