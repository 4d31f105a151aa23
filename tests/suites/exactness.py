"""Counts under default settings, against a workload that runs on two CPUs at once."""
import os
import re
import subprocess
import time
from pathlib import Path

import generator
import harness
import map_orders
from harness import HOSTS, SEEK, VMS, WORKLOAD, at, expect, interrupt, maps, records, running, sonde, trace

KPROBE_PROGRAM = 2  # BPF_PROG_TYPE_KPROBE


def events():
    return 20_000 if harness.place in VMS else 2_000_000


@at("host", *VMS)
def updates_are_atomic():
    found = maps(
        trace(
            SEEK + "{ @n++; @m -= 2; @k[args.offset % 3] += 1; @c = count(); @s[args.whence] = sum(2); }",
            f"{WORKLOAD} seek {events()} 2",
        )
    )
    total = 2 * events()
    expect(
        (found["@n"], found["@m"], sum(found["@k"].values()), found["@c"], found["@s"]),
        (total, -2 * total, total, total, {"0": total, "1": total}),
    )


@at("host", "sanitized", *VMS)
def print_and_clear_report_each_event_once():
    kinds = {
        "c": "@c = count()",
        "k": "@k[args.offset % 100] = count()",
        "s": "@s[comm] = sum(1)",
        "p": "@p++",
        "h": "@h = hist(args.offset)",
        "l": "@l[args.whence] = lhist(args.offset, 0, 100, 10)",
        "t": "@t = stats(1)",
        "q": "@q = quantiles(args.offset)",
        "x": "@x = max(args.offset)",
        "z": "@z[args.whence] = count()",
    }
    flush = " ".join(f"print(@{name}); {'zero' if name == 'z' else 'clear'}(@{name});" for name in kinds)
    output = trace(
        f"{SEEK} {{ {'; '.join(kinds.values())} }} interval:ms:5 {{ {flush} }}", f"{WORKLOAD} seek {events()} 2"
    )

    def weight(value):
        if isinstance(value, dict):
            return value["count"] if "count" in value else sum(map(weight, value.values()))
        return sum(map(weight, value)) if isinstance(value, list) else value

    printed = [item for record in records(output) if "kind" not in record for item in record["data"].items()]
    totals = {name: sum(weight(value) for key, value in printed if key == f"@{name}") for name in kinds if name != "x"}
    expect(totals, dict.fromkeys(totals, 2 * events()))
    expect(max(value for key, value in printed if key == "@x"), events() - 1)
    assert sum(key == "@c" for key, _ in printed) > 3


@at("host")
def a_map_holds_250000_keys():
    found = maps(trace(SEEK + "{ @k[args.offset] = count(); @p[args.offset] = 1; }", f"{WORKLOAD} seek 250000 2"))
    expect(found["@k"], {str(key): 2 for key in range(250000)})
    expect(len(found["@p"]), 250000)


@at("host", *VMS)
def racing_cpus_store_find_and_delete_each_key_once():
    """Far more keys than the slots hold, with 0 and negative ones among them."""
    count = events() // 20
    script = (
        f"begin {{ for $i : 0..{count} {{ @old[$i - 7] = $i; }} }}"
        + SEEK
        + """{
            $key = args.offset - 7;
            if (delete(@old, $key)) { @deleted = count(); }
            @new[$key] = args.offset * 3;
            if (@new[$key] != args.offset * 3 || has_key(@old, $key)) { @wrong = count(); }
            @hits[$key]++;
        }
        end { @sizes = (len(@old), len(@new)); }"""
    )
    expect(
        maps(trace(script, f"{WORKLOAD} seek {count} 2")),
        {
            "@deleted": count,
            "@new": {str(i - 7): 3 * i for i in range(count)},
            "@hits": {str(i - 7): 2 for i in range(count)},
            "@sizes": [0, count],
        },
    )


@at("host", *VMS)
def racing_cpus_agree_on_keys_of_several_words():
    count, key = events() // 20, "args.offset % 3, args.offset"
    script = (
        SEEK
        + f"""{{
            @hits[{key}]++;
            @start[{key}, tid] = args.offset;
            if (@start[{key}, tid] != args.offset || !delete(@start, ({key}, tid))) {{ @wrong = count(); }}
        }}"""
    )
    expect(
        maps(trace(script, f"{WORKLOAD} seek {count} 2")),
        {"@hits": {f"{i % 3},{i}": 2 for i in range(count)}},
    )


@at("host")
def racing_cpus_agree_on_an_entry_while_others_are_freed():
    """One CPU frees an entry just as both add the same key."""
    script = f"""begin {{ for $i : 0..4100 {{ @m[-$i - 2]++; }} }}
        {SEEK} {{
            if (args.whence) {{ _ = delete(@m, -2); }}
            @m[(int64)args.offset]++;
            if (!args.whence && args.offset) {{
                @seen[@m[(int64)args.offset - 1]] = count();
                _ = delete(@m, (int64)args.offset - 1);
                @m[-2]++;
            }}
        }}
        end {{ clear(@m); }}"""
    expect(maps(trace(script, f"{WORKLOAD} lockstep 100001")), {"@seen": {"2": 100000}})


@at(*HOSTS)
def a_write_after_zero_survives_in_a_large_map():
    for update in ("+= 7", "= 7", "= sum(7)"):
        script = f"begin {{ for $i : 0..5000 {{ @m[$i] {update}; }} zero(@m); @m[1] {update}; @m[4999] {update}; }}"
        found = maps(sonde("-q", "-f", "json", "-e", script).stdout)["@m"]
        expect(found, {str(i): 7 * (i in (1, 4999)) for i in range(5000)})


@at("host", *VMS)
def writers_that_interrupt_one_another_lose_nothing():
    script = (
        SEEK + "{ @[1, comm] = count(); } profile:hz:997 /pid == cpid/ { @[1, comm] = count(); @ticks = count(); }"
    )
    found = maps(trace(script, f"{WORKLOAD} seek {events()} 2"))
    expect(sum(found["@"].values()), 2 * events() + found["@ticks"])


@at("host", *VMS)
def other_perf_users_keep_their_events():
    script = SEEK + '{} t:syscalls:sys_enter_exit_group /pid == cpid/ { @ = task_counter("syscalls:sys_enter_lseek"); }'
    expect(maps(trace(script, f"{WORKLOAD} rude")), {"@": 1})


@at("host")
def a_stalled_reader_loses_no_count_map_or_exit():
    script = (
        SEEK + '{ printf("%60d", args.offset); @n = count(); if (args.offset == 1499999) { exit(7); } }'
        "interval:ms:1 { print(@n); clear(@n); }"
    )
    with running("-q", "-f", "json", "-e", script, "-c", f"{WORKLOAD} seek 1600000") as process:
        time.sleep(2.5)
        lines = records(process.stdout.read())
        expect(process.wait(), 7)
    lost = sum(line["data"]["events"] for line in lines if line["type"] == "lost_events")
    assert lost > 0
    expect(lost + sum(line["type"] == "printf" for line in lines), 1500000)
    expect(sum(line["data"]["@n"] for line in lines if line["type"] == "map"), 1500000)


@at(*HOSTS)
def a_closed_pipe_or_full_disk_is_an_error():
    assert "No space left" in sonde("-e", "i:ms:1 { print(1); }", "-o", "/dev/full", status=1).stderr
    with running("-q", "-e", "i:ms:1 { print(1); }") as process:
        process.stdout.close()
        expect(process.wait(30), 1)
        assert "Broken pipe" in process.stderr.read()


@at("host", *VMS)
def preempted_uprobes_keep_their_own_scratch():
    calls = 1000 if harness.place in VMS else 50000
    for without in ("kprobe_multi", "preempt_guard"):
        found = maps(
            trace(
                f"u:{WORKLOAD}:scratch_target /pid == cpid/ {{ $s = str(arg0); @[$s] = count(); }}",
                f"{WORKLOAD} call {calls} 4",
                "--no-feature",
                without,
            )
        )
        expect(found["@"], {letter * 199: calls for letter in "abcd"})


@at(*HOSTS)
def quantiles_are_within_two_percent():
    found = maps(trace(SEEK + "{ @ = quantiles(args.offset * 37 - 100000); }", f"{WORKLOAD} seek 100000 2"))["@"]
    values = sorted(2 * [i * 37 - 100000 for i in range(100000)])
    expect((found["count"], found["min"], found["max"]), (len(values), values[0], values[-1]))
    for key, share in {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}.items():
        truth = values[int(share * len(values)) - 1]
        assert abs(found[key] - truth) <= 0.02 * abs(truth), (key, found[key], truth)


@at("host", *VMS)
def stats_count_sites_and_hits():
    (line,) = [
        record["data"]
        for record in records(trace(SEEK + "{ @ = count(); }", f"{WORKLOAD} seek 500 2", "--stats"))
        if record["type"] == "clause_stats"
    ]
    expect((line["sites"], line["hits"], line["misses"]), (1, 1000, 0))
    assert line["ns_per_hit"] > 0


@at(*VMS)
def overlapping_clauses_all_fire():
    found = maps(
        trace(
            "k:vfs_read, k:vfs_write /pid == cpid/ { @both = count(); } k:vfs_read /pid == cpid/ "
            "{ @r = count(); } k:vfs_write /pid == cpid/ { @w = count(); }",
            "dd if=/dev/zero of=/dev/null bs=1 count=50 status=none",
        )
    )
    expect((found["@both"], found["@w"]), (found["@r"] + 50, 50))


@at("6.12")
def ten_thousand_functions_attach_fire_and_detach():
    output = sonde(
        "-f",
        "json",
        "-e",
        "k:__*, k:a*, k:b*, k:c*, k:d*, k:e*, k:v* /pid == cpid/ " "{ @[func] = count(); }",
        "-c",
        f"{WORKLOAD} seek 9",
        timeout=300,
    ).stdout
    assert records(output)[0]["count"] >= 10000
    expect(maps(output)["@"]["__x64_sys_lseek"], 9)
    expect(open("/sys/kernel/tracing/enabled_functions").read(), "")


@at("6.12")
def a_wildcard_is_one_program_and_one_link():
    with running("-e", "kprobe:tcp_* { @[probe] = count(); }") as process:
        held = "".join(path.read_text() for path in Path(f"/proc/{process.pid}/fdinfo").iterdir())
        expect((held.count(f"prog_type:\t{KPROBE_PROGRAM}\n"), held.count("link_type:")), (1, 1))


@at(*VMS)
def a_clause_can_apply_the_filters_to_another_task():
    script = 'rt:sched_wakeup /is_traced(args.p) && args.p->comm == "workload"/ { @[args.p->tgid] = count(); }'
    os.makedirs("/sys/fs/cgroup/chosen/below", exist_ok=True)
    for options in (["-p"], ["--follow", "-p"], ["--cgroup", "/sys/fs/cgroup/chosen", "-p"]):
        naps = f"read x; exec {WORKLOAD} nap 200000000"
        with subprocess.Popen(["sh", "-c", naps], stdin=subprocess.PIPE) as target:
            Path("/sys/fs/cgroup/chosen/below/cgroup.procs").write_text(str(target.pid))
            with running("-q", "-f", "json", *options, str(target.pid), "-e", script) as process:
                subprocess.run([WORKLOAD, "nap", "1000000"], check=True)
                target.stdin.close()
                expect(list(maps(process.stdout.read())["@"]), [str(target.pid)])
    with running("-q", "-f", "json", "--cgroup", "/sys/fs/cgroup/chosen", "-e", script) as process:
        subprocess.run([WORKLOAD, "nap", "1000000"], check=True)
        expect(maps(interrupt(process)[0]), {})


@at(*VMS)
def cgroup_and_pid_filters_keep_only_their_own():
    os.makedirs("/sys/fs/cgroup/outer/inner", exist_ok=True)
    with running(
        "-q",
        "-f",
        "json",
        "--cgroup",
        "/sys/fs/cgroup/outer",
        "-e",
        "t:syscalls:sys_enter_lseek /(int32)args.fd == -1/ { @ = count(); }",
    ) as process:
        subprocess.run(
            f"{WORKLOAD} seek 5; echo $$ >/sys/fs/cgroup/outer/inner/cgroup.procs; {WORKLOAD} seek 11", shell=True
        )
        expect(maps(interrupt(process)[0]), {"@": 11})
    with subprocess.Popen(
        ["sh", "-c", f"read x; {WORKLOAD} seek 5; exec {WORKLOAD} seek 13"], stdin=subprocess.PIPE
    ) as target, running(
        "-q", "-f", "json", "-p", str(target.pid), "-e", "t:syscalls:sys_enter_lseek { @ = count(); }"
    ) as process:
        target.stdin.close()
        expect(maps(process.stdout.read()), {"@": 13})


@at("host", *VMS)
def ids_are_right_in_a_pid_namespace():
    script = SEEK + "{ print((pid, tid, ppid, pid(init) != pid)); }"
    output = subprocess.run(
        ["unshare", "-pf", "--mount-proc", harness.SONDE, "-qe", script, "-c", f"{WORKLOAD} seek 1"],
        capture_output=True,
        text=True,
    ).stdout
    assert re.fullmatch(r"\(2, [3-6], 1, true\)\n+", output), output  # sonde's own threads take ids too


@at(*HOSTS)
def generated_statements_on_a_map_keep_their_order():
    map_orders.check(*{"host": (0, 300), "sanitized": (900, 30)}[harness.place])


@at("host", "sanitized", *VMS)
def generated_scripts_give_their_known_output():
    generator.check(*{"host": (0, 400), "sanitized": (400, 80)}.get(harness.place, (32, 16)))
