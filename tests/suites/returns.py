"""A traced program behaves as it does untraced, and its returns are counted exactly."""
import base64
import concurrent.futures
import json
import re
import subprocess
import urllib.request

import harness
from harness import (
    DIRECT, HOSTS, VMS, at, expect, free_port, interrupt, lost, maps, records, running, scratch, shell, sonde,
    started, wait_until,
)

EXITS, THROWS, GOROUTINES = (f"build/tests/{name}" for name in ("exits", "throws", "goroutines"))


def traced(script, command, *options):
    """The maps and losses of a run, once the program is seen to print what it prints untraced."""
    done = sonde("-q", "--follow", "-f", "json", "-e", script, "-c", command, *options)
    expect(done.stderr, shell(command).stderr)
    return {**maps(done.stdout), **lost(done.stdout)}


@at(*HOSTS, *VMS)
def every_way_of_leaving_is_seen_with_its_arguments_and_result():
    script = f"""ur:{EXITS}:chained, ur:{EXITS}:middle, ur:{EXITS}:by_table, ur:{EXITS}:with_cold_part*,
        ur:{EXITS}:through_pointer {{ @[func, args.n] = retval; }}
        ur:{EXITS}:through_plt {{ @length[str(args.text)] = retval; }}
        ur:{EXITS}:empty {{ @order = @order * 10 + 2; }} u:{EXITS}:empty {{ @order = @order * 10 + 1; }}"""
    wanted = {"chained,1": 1111, "middle,11": 1111, "middle,3": 1103, "through_pointer,4": 1004}
    wanted |= {f"by_table,{n}": value for n, value in enumerate([37, 90, 21, 480, 27, 10])}
    wanted |= {f"with_cold_part,{n}": -2009 if n == 3 else 2000 + 2 * n for n in range(6)}
    expect(traced(script, EXITS), {"@": wanted, "@length": {"seven!!": 7}, "@order": 12})


@at(*HOSTS)
def a_stripped_program_is_probed_by_address():
    with scratch() as folder:
        shell(f"strip -o {folder}/exits {EXITS}")
        symbols = shell(f"nm {EXITS}").stdout
        probes = [f"ur:{folder}/exits:0x" + re.search(rf"(\w+) t {name}\n", symbols)[1]
                  for name in ("chained", "with_cold_part")]
        found = traced(", ".join(probes) + " { @ = count(); @sum = sum((int64)retval); }", f"{folder}/exits")
        expect(found, {"@": 7, "@sum": 1111 + 10024 - 2009})


@at("host", *VMS)
def returns_are_seen_at_any_depth():
    depth = 100000 if harness.place == "host" else 1000
    script = f"ur:{EXITS}:nested {{ @[retval - args.depth] = count(); }}"
    expect(traced(script, f"{EXITS} nested {depth}"), {"@": {"1": depth}})


@at("host", *VMS)
def tail_calls_through_pointers_past_the_kernels_depth_are_counted():
    found = traced(f"ur:{EXITS}:through_pointer {{ @ = count(); }}", f"{EXITS} chase 100")
    expect(found, {"@": 64, "missed_return": 36})


@at(*HOSTS, *VMS)
def an_abandoned_call_is_not_taken_for_a_later_one():
    found = traced(f"ur:{EXITS}:hands_over {{ @[args.n] = retval; }}", f"{EXITS} jump")
    expect(found, {"@": {str(n): n for n in range(12) if n % 3 and n % 2 == 0}})


@at(*HOSTS, *VMS)
def exceptions_pass_return_probes():
    script = f'ur:{THROWS}:cpp:"store::f*" {{ @[func, args.n] = retval; }}'
    wanted = {f"store::forward(int),{n}": n for n in range(0, 10, 2)}
    wanted |= {f"store::fetch(int),{n}": n + 5 for n in range(0, 10, 2)}
    expect(traced(script, THROWS), {"@": wanted})


@at(*HOSTS)
def a_return_that_cannot_be_seen_safely_is_refused():
    error = sonde("-e", f'ur:{THROWS}:cpp:"store::dispatch" {{}}', "-c", THROWS, status=1).stderr
    assert "tail call through a pointer" in error and "--unsafe" in error, error
    notes = sonde("--dry-run", "-e", f'ur:{THROWS}:cpp:"store::*" {{}}', "-c", THROWS).stderr
    assert "left out 1 match that cannot be probed safely" in notes, notes


@at("host")
def panics_pass_return_probes_under_both_manglings():
    with scratch() as folder:
        for options in ("", "-O", "-O -Csymbol-mangling-version=v0"):
            shell(f"rustc -g {options} tests/programs/panics.rs -o {folder}/panics")
            script = f'ur:{folder}/panics:"panics::fetch" {{ @[args.n] = retval; }}'
            expect(traced(script, f"{folder}/panics"), {"@": {str(n): n + 5 for n in range(0, 10, 2)}})


@at(*HOSTS, *VMS)
def go_is_counted_exactly_while_its_stacks_move():
    script = f"""u:{GOROUTINES}:main.descend {{ @in[arg0] = count(); }}
        ur:{GOROUTINES}:main.descend {{ @out[args.id, retval - args.depth, duration >= 20ms] = count(); }}
        ur:{GOROUTINES}:main.serve {{ @served[args.id] = (retval.count, retval.length); }}"""
    ids = range(8)
    expect(
        traced(script, GOROUTINES),
        {
            "@in": {f"{n}": 301 for n in ids},
            "@out": {f"{n},1,true": 301 for n in ids},
            "@served": {f"{n}": [301, 6] for n in ids},
        },
    )


@at("host")
def etcd_serves_every_request_under_a_return_probe():
    """Debian's etcd is stripped, so its functions come from the Go runtime's own table."""
    url, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))

    def put(number):
        key = base64.b64encode(b"%d" % number).decode()
        request = urllib.request.Request(f"{url}/v3/kv/put", json.dumps({"key": key, "value": key}).encode())
        return int(json.load(DIRECT.open(request, timeout=60))["header"]["revision"])

    def is_up():
        try:
            return put(0)
        except OSError:
            return False

    with scratch() as folder, started(
        f"etcd --data-dir {folder} --listen-client-urls {url} --advertise-client-urls {url} "
        f"--listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
    ) as etcd:
        wait_until(is_up)
        probe = 'etcd:"*etcdserver.(*EtcdServer).Put"'
        script = f"u:{probe} {{ @in = count(); }} ur:{probe} /duration > 0/ {{ @out = count(); }}"
        with running("-q", "-f", "json", "-p", str(etcd.pid), "-e", script) as tracer:
            with concurrent.futures.ThreadPoolExecutor(16) as pool:
                revisions = set(pool.map(put, range(2000)))
            output = interrupt(tracer)[0]
        expect((len(revisions), maps(output), lost(output), etcd.poll()), (2000, {"@in": 2000, "@out": 2000}, {}, None))


@at(*HOSTS, *VMS)
def a_return_probe_sees_its_callers_stack_and_address():
    script = f'ur:{EXITS}:last /args.n == 103/ {{ @[usym(reg("ip")), ustack(1), dw_ustack(1)] = count(); }}'
    output = sonde("-q", "--follow", "-f", "folded", "-e", script, "-c", EXITS).stdout
    assert re.fullmatch(r"main;(main;leave_every_way[; ]){2}1\n", output), output


@at(*HOSTS)
def only_the_start_of_an_instruction_is_probed():
    listing = shell(f"objdump --disassemble=with_cold_part --no-show-raw-insn {EXITS}").stdout
    starts = [int(address, 16) for address in re.findall(r"^ +(\w+):\t", listing, re.M)]
    for address in range(starts[0], starts[8]):
        for place in (f"with_cold_part+{address - starts[0]}", hex(address)):
            script = f"u:{EXITS}:{place} {{ @ = count(); }}"
            if address in starts:
                expect(traced(script, EXITS), {"@": 6})
            else:
                assert "inside an instruction" in sonde("-e", script, "-c", EXITS, status=1).stderr

    assert " with_cold_part.cold\n" in shell(f"nm {EXITS}").stdout
    assert "not the start of a function" in sonde("-e", f"ur:{EXITS}:with_cold_part.cold {{}}", status=1).stderr


@at("host")
def all_of_libc_returns_without_harm():
    command = "sh -c 'seq 300 | sort -r | md5sum >&2'"
    with scratch() as folder:
        shell(f"cp -L /lib/x86_64-linux-gnu/libc.so.6 {folder}")
        script = f"""u:{folder}/libc.so.6:* {{ @[func] = sum(1); }} ur:{folder}/libc.so.6:* {{ @[func] = sum(-1); }}"""
        done = sonde("-q", "--follow", "-f", "json", "-e", script, "-c", f"env LD_LIBRARY_PATH={folder} {command}")
    expect(done.stderr.splitlines()[-1], shell(command).stderr.strip())
    open_calls = maps(done.stdout)["@"]
    expect([open_calls[name] for name in ("malloc", "realloc", "fclose", "setlocale")], [0] * 4)


@at(*HOSTS)
def the_command_is_split_as_a_shell_would_and_its_death_is_told():
    words = r"""printf '<%s>' a\ b "c \"d\" \e" 'f "g' '' h'i j'"k" """
    expect(sonde("-q", "-e", "begin {}", "-c", words).stdout.strip(), shell(words).stdout)
    assert "quote is not closed" in sonde("-e", "begin {}", "-c", "echo 'a", status=1).stderr
    assert "SIGSEGV" in sonde("-e", "begin {}", "-c", "sh -c 'kill -SEGV $$'").stderr
    expect(sonde("-q", "-e", "begin {}", "-c", "false").stderr, "")


@at("host", *VMS)
def orphans_are_followed_and_not_adopted():
    script = "t:syscalls:sys_enter_lseek /(int32)args.fd == -1/ { @ = count(); }"
    command = "sh -c 'build/tests/workload orphan 7; cat /proc/$PPID/task/*/children >&2'"
    done = sonde("-q", "-f", "json", "--follow", "-e", script, "-c", command)
    expect((maps(done.stdout), len(done.stderr.split())), ({"@": 7}, 1))

    with started("sh -c 'read go; build/tests/workload orphan 9'", stdin=subprocess.PIPE) as parent:
        with running("-q", "-f", "json", "--follow", "-p", str(parent.pid), "-e", script) as tracer:
            parent.stdin.close()
            expect(records(tracer.communicate(timeout=60)[0])[0]["data"], {"@": 9})
