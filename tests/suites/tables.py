"""Maps under races, slow readers and scripts of great size, and the run loop that serves them."""
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import harness
import map_races
from harness import HOSTS, SEEK, VMS, WORKLOAD, at, expect, lost, maps, records, running, scratch, shell, sonde, trace

MODEL = os.path.abspath("tests/models/table.pml")
MEBIBYTE = 1 << 20


def values(output):
    return [record["data"] for record in records(output) if record["type"] == "value"]


def model_errors(options):
    with scratch() as folder:
        shell(f"spin {options} -a {MODEL} && gcc -w -DSAFETY -o pan pan.c", cwd=folder)
        report = subprocess.run(["./pan", "-m100000", "-n"], cwd=folder, capture_output=True, text=True).stdout
    errors = re.findall(r"pan:1: (.*) \(at depth", report)
    assert errors or "errors: 0" in report and not re.search("too small|not completed", report), report
    return errors


@at("host")
def the_protocol_holds_under_every_interleaving():
    expect([model_errors(f"-DSCENE={scene}") for scene in range(1, 6)], [[]] * 5)


@at("host")
def the_model_finds_an_update_that_lands_on_another_key():
    expect(model_errors("-DSCENE=1 -DNO_HOLDS"), ["assertion violated (key[entry]==1)"])
    assert model_errors("-DSCENE=2 -DNO_TAGS")


@at("host", *VMS)
def generated_races_report_each_event_once():
    if harness.place in VMS:
        map_races.check(100, 2, events=6000)
    else:
        map_races.check(1, 10, events=100000)


@at("host")
def an_update_never_lands_on_another_key():
    script = SEEK + """{
        if (args.whence) { @m[1]++; @h[1] = hist(1); } else {
            _ = delete(@m, 1); @m[2] += 0; @wrong = sum(@m[2]); _ = delete(@m, 2); _ = delete(@h, 1);
        } } end { clear(@m); clear(@h); }"""
    output = trace(script, f"{WORKLOAD} seek 2000000 2")
    expect((maps(output), lost(output)), ({"@wrong": 0}, {}))


@at("host")
def a_value_is_never_seen_half_written():
    """Neither by a probe, nor by the runtime's prints."""
    script = SEEK + """{
        $k = args.offset % 8;
        $v = @m[$k];
        @wrong = sum((($v.0 && $v.0 != $k + 100) || $v.1 != $v.2) ? 1 : 0);
        @m[$k] = ($k + 100, args.offset, args.offset);
        @last = (args.offset, args.offset);
        $last = @last;
        @torn = sum($last.0 == $last.1 ? 0 : 1);
        } interval:ms:1 { print(@m); }"""
    output = trace(script, f"{WORKLOAD} seek 1500000 2")
    prints = [record["data"]["@m"] for record in records(output) if record["type"] == "map" and "@m" in record["data"]]
    expect((maps(output)["@wrong"], maps(output)["@torn"], lost(output)), (0, 0, {}))
    assert len(prints) > 50 and all(len(rows) == 8 for rows in prints[2:])
    assert all(value[0] == int(key) + 100 and value[1] == value[2] for rows in prints for key, value in rows.items())


@at(*HOSTS, *VMS)
def a_clear_takes_effect_at_every_event():
    count = 3000 if harness.place in VMS else 100000
    script = SEEK + """{ @n++; print(@n); clear(@n); @x[args.offset] = 1; @seen = sum(len(@x) + @n); clear(@x); }"""
    output = trace(script, f"{WORKLOAD} seek {count}")
    printed = [record["data"] for record in records(output) if record["type"] == "map"]
    expect(printed, [{"@n": 1}] * count + [{"@seen": count}])


@at(*HOSTS)
def a_print_never_shows_a_later_run_of_its_clause():
    output = sonde("-q", "-e", SEEK + "{ @n = count(); @k[1]++; print(@n); print(@k); }", "-c", f"{WORKLOAD} seek 3")
    expect(re.findall(r": (\d)", output.stdout), list("11223333"))


@at(*HOSTS)
def a_print_before_deletes_has_every_row():
    script = SEEK + "{ @m[ustack(raw), args.offset] = count(); } end { print(@m); for $kv : @m { delete(@m, $kv.0); } }"
    expect(sonde("-q", "-e", script, "-c", f"{WORKLOAD} seek 50000").stdout.count("@m["), 50000)


@at(*HOSTS)
def zero_keeps_every_key():
    script = SEEK + "{ @c[args.offset] = count(); } end { zero(@c); print(len(@c)); clear(@c); }"
    expect(values(trace(script, f"{WORKLOAD} seek 200000")), [200000])


@at(*HOSTS)
def zero_keeps_every_key_however_often():
    script = "begin { for $i : 0..5000 { @m[$i] = 1; } for $i : 0..300 { zero(@m); } print(len(@m)); clear(@m); }"
    expect(values(trace(script, "true")), [5000])


@at("host")
def a_clear_that_is_never_reached_changes_nothing():
    for setting, write, value in (("", "++", 4000), ("", " |= 1", 1), ("config = { max_map_keys = 1000 }", "++", 4000)):
        script = f"""{setting} {SEEK} {{ @m[args.offset % 1000]{write}; }}
            interval:ms:2 {{ if (@m[0] > 100000000) {{ clear(@m); }} }}"""
        expect(maps(trace(script, f"{WORKLOAD} seek 4000000")), {"@m": {str(key): value for key in range(1000)}})

    script = "interval:ms:20 { @m[1]++; if (@m[1] == 4) { exit(); } print(@m); if (nsecs) { return; } clear(@m); }"
    expect(re.findall(r": (\d)", sonde("-q", "-e", script).stdout), list("1234"))


@at("host")
def prints_that_the_output_has_no_room_for_are_merged():
    clause = SEEK + '{ printf("%1000d", 1); @n = count(); print(@n); clear(@n); }'
    for script in (clause + "end { clear(@n); }", "config = { print_maps_on_exit = false }" + clause):
        with running("-q", "-f", "json", "-e", script, "-c", f"{WORKLOAD} seek 300000") as process:
            time.sleep(2)
            lines = records("".join(line for line in process.stdout if '"printf"' not in line))
        assert any(line.get("kind") == "merged_prints" for line in lines)
        expect(sum(line["data"].get("@n", 0) for line in lines if line["type"] == "map"), 300000)


def filled_with_interrupts_off(keys, key):
    """Twenty maps share the preallocated memory, so this one has the least that any gets."""
    others = "".join(f"@other{number}[pid] = 1;" for number in range(20))
    script = f"""config = {{ print_maps_on_exit = false }} interval:s:99 {{ {others} }}
        profile:hz:20 /cpu == 0/ {{ for $i : 0..{keys} {{ @[{key}] = 1; }} exit(); }} end {{ print(len(@)); }}"""
    output = sonde("-q", "-f", "json", "-e", script).stdout
    return values(output)[0], lost(output)


@at("host", *VMS)
def a_burst_with_interrupts_off_keeps_4096_keys():
    for key in ("$i", "$i, 1, 2, 3", "$i, comm, comm, comm, comm"):
        expect(filled_with_interrupts_off(4096, key), (4096, {}))


@at(*HOSTS)
def keys_that_the_kernel_cannot_allocate_are_counted():
    kept, losses = filled_with_interrupts_off(30000, "$i, 1, 2, 3")
    expect(losses, {"map_busy": 30000 - kept})


def kernel_memory(pid):
    infos = "".join(path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    return sum(map(int, re.findall(r"map_flags:.*?memlock:\s(\d+)", infos, re.S)))


@at("host")
def twenty_maps_are_small_and_each_can_grow():
    writes = "".join(f"@m{number}[args.offset] = count();" for number in range(20))
    lengths = "".join(f"for $kv{n} : @m{n} {{ @keys[{n}] = sum((int64)$kv{n}.1); }} clear(@m{n});" for n in range(20))
    with running("-q", "-e", f"t:syscalls:sys_enter_lseek /tid == {os.getpid()}/ {{ {writes} }}") as process:
        assert kernel_memory(process.pid) < (16 if os.cpu_count() <= 2 else 44) * MEBIBYTE
    output = trace(SEEK + f"{{ {writes} }} end {{ {lengths} }}", f"{WORKLOAD} seek 250000")
    expect(maps(output), {"@keys": {str(number): 250000 for number in range(20)}})


@at(*HOSTS)
def an_evicting_map_keeps_its_latest_keys():
    script = "let @m = lruhash(100); begin { for $i : 0..5000 { @m[$i] = $i; @m[0]++; } }"
    found = maps(sonde("-q", "-f", "json", "-e", script).stdout)["@m"]
    expect((len(found), found.pop("4999"), all(int(key) > 4500 for key in found if key != "0")), (100, 4999, True))

    script = """let @m = lruhash(1000);
        begin { for $i : 0..1000 { @m[$i] = 1; } print(@m, 1); clear(@m); for $i : 0..3000 { @m[$i] = 2; } }"""
    output = sonde("-q", "-f", "json", "-e", script).stdout
    expect((len(maps(output)["@m"]), lost(output)), (1000, {}))


@at("host", *VMS)
def a_clause_can_have_100_maps_with_keys():
    kinds = ["[comm] = count()", "[tid]++", "[comm, pid] = hist(1)", "[pid] = (1, 2)"]
    writes = "".join(f"@m{number}{kinds[number % len(kinds)]};" for number in range(100))
    found = maps(trace(SEEK + f"{{ {writes} }}", f"{WORKLOAD} seek 3"))
    expect((len(found), found["@m96"], list(found["@m97"].values())), (100, {"workload": 3}, [3]))


@at("host", *VMS)
def a_tracepoint_can_have_200_clauses_in_order():
    for probe, argument in ((SEEK, "args.whence"), ("t:sched:sched_process_exit /pid == cpid/", "args.prio")):
        script = "".join(f"{probe} {{ @ = @ == {n} && {argument} < 999 ? @ + 1 : 0; }}" for n in range(200))
        expect(maps(trace(script, f"{WORKLOAD} rude" if probe == SEEK else "true")), {"@": 200})


@at("host", *VMS)
def a_clause_can_have_thousands_of_branches():
    count = 1000 if harness.place == "6.1" else 2000  # its verifier takes a minute over more, under emulation
    branches = "".join(f"if (args.offset == {number}) {{ $hits++; @[{number}] = count(); }}" for number in range(count))
    script = SEEK + f"{{ $hits = 0; {branches} if (args.offset == 5) {{ return; }} @hits = sum($hits); }}"
    found = maps(sonde("-q", "-f", "json", "-", "-c", f"{WORKLOAD} seek 3100", input=script).stdout)
    expect(found, {"@": {str(number): 1 for number in range(count)}, "@hits": count - 1})


@at("host")
def a_timer_that_cannot_keep_up_does_not_outlast_the_duration():
    script = SEEK + "{ @c[args.offset] = count(); } interval:ms:1 { zero(@c); } end { clear(@c); }"
    command = f"sh -c '{WORKLOAD} seek 200000; exec sleep 60'"
    output = trace(script.replace("pid == cpid && ", ""), command, "--follow", "--duration", "3", timeout=20)
    assert lost(output)["missed"] > 0


@at("host")
def a_signal_stops_the_probes_behind_a_stalled_reader_and_another_ends_sonde():
    script = 'interval:ms:1 { printf("%9999d", 1); @last = nsecs(monotonic); }'
    with running("-q", "-f", "json", "-e", script) as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGTERM)
        sent = time.monotonic_ns()
        time.sleep(2)
        assert maps(process.stdout.read())["@last"] < sent + 10**9
        expect(process.wait(), 0)

    with running("-q", "-e", script) as process:
        for _ in range(2):
            time.sleep(0.5)
            process.send_signal(signal.SIGTERM)
        expect(process.wait(20), -signal.SIGTERM)
