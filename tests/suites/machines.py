"""Old, hardened and changing kernels give right results, or the true cause."""
import contextlib
import os
import re
import resource
import subprocess
import threading
from pathlib import Path

import harness
from harness import (
    HOSTS, SEEK, VMS, WORKLOAD, at, expect, interrupt, last_of_all, lost, maps, records, running, shell, sonde,
    started, trace,
)

READS = "kprobe:ksys_lseek, kprobe:vfs_open /pid == cpid/ { @[func] = count(); }"


@contextlib.contextmanager
def setting(path, value):
    before = Path(path).read_text()
    Path(path).write_text(value)
    try:
        yield
    finally:
        Path(path).write_text(before)


@at("5.10")
def a_kernel_that_is_too_old_gets_one_message():
    for script in ("begin { exit(); }", "k:vfs_read { @[ustack] = count(); }"):
        expect(sonde("-e", script, status=1).stderr,
               "ERROR: this kernel is too old: sonde needs Linux 6.1, or a backport of its BPF\n")


@at(*VMS)
def hidden_addresses_change_no_name():
    with setting("/proc/sys/kernel/kptr_restrict", "2"):
        expect(maps(trace(READS, f"{WORKLOAD} seek 7"))["@"]["ksys_lseek"], 7)
        stack = "k:ksys_lseek /pid == cpid/ { @[kstack(1)] = count(); }"
        expect(sonde("-q", "-f", "folded", "-e", stack, "-c", f"{WORKLOAD} seek 3").stdout, "ksys_lseek 3\n")
        assert "kptr_restrict" in sonde("-e", 'begin { @ = kaddr("jiffies"); }', status=1).stderr


@at(*VMS)
def without_the_jit_only_loops_are_refused():
    with setting("/proc/sys/net/core/bpf_jit_enable", "0"):
        script = f"""kr:ksys_lseek /pid == cpid/ {{ @[curtask->group_leader->comm, retval, (int32)args.fd] = count(); }}
            u:{WORKLOAD}:main {{ @main[str(args.argv[1])] = 1; }}"""
        found = maps(trace(script, f"{WORKLOAD} seek 7"))
        expect(found["@main"], {"seek": 1})
        if harness.place not in ("6.17", "6.18"):  # their return probes need a session, and so the JIT
            expect(found["@"], {"workload,-9,-1": 7})
        assert "bpf_jit_enable" in sonde("-e", "begin { for $i : 0..9 { @ = count(); } }", status=1).stderr


@at(*VMS)
def two_capabilities_are_enough_or_the_missing_one_is_named():
    def run(script, status):
        capabilities = "-all,+bpf,+perfmon"
        command = ["setpriv", f"--bounding-set={capabilities}", f"--inh-caps={capabilities}", harness.SONDE]
        done = subprocess.run([*command, "-q", "-f", "json", "-e", script, "-c", f"{WORKLOAD} seek 7"],
                              capture_output=True, text=True)
        assert done.returncode in status, done.stderr
        return done

    paranoia = "/proc/sys/kernel/perf_event_paranoid"
    with setting(paranoia, "2"):
        expect(maps(run(SEEK + "{ @ = count(); }", [0]).stdout), {"@": 7})
    with setting(paranoia, "3"):
        assert "perf_event_paranoid" in run(SEEK + "{ @ = count(); }", [1]).stderr
    calls = f"u:{WORKLOAD}:main, u:libc:syscall /pid == cpid/ {{ @[func]++; }}"
    for script, key in ((READS, "ksys_lseek"), (calls, "syscall")):
        done = run(script, [0, 1])
        assert "CAP_SYS_ADMIN" in done.stderr if done.returncode else maps(done.stdout)["@"][key] == 7, done
    assert "CAP_SYSLOG" in run('begin { @ = kaddr("jiffies"); }', [1]).stderr


@at(*HOSTS)
def a_low_limit_of_open_files_is_named():
    script = SEEK + "{ @b[ustack(1)] = count(); }" + "t:syscalls:sys_enter_umask { }" * 20
    outcomes = set()
    for limit in (5, 20, *range(63, 110, 2), 300):
        done = subprocess.run(
            [harness.SONDE, "-q", "-f", "folded", "-e", script, "-c", f"{WORKLOAD} seek 7"], capture_output=True,
            text=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
        )
        outcomes.add(done.returncode)
        assert "ulimit" in done.stderr if done.returncode else done.stdout == "syscall 7\n", (limit, done)
    done = sonde("-q", "-f", "folded", "-e", script, "-c", f"{WORKLOAD} seek 7",
                 preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (8, 4096)))
    expect((done.stdout, outcomes), ("syscall 7\n", {0, 1}))


@at(*HOSTS)
def a_thread_id_is_not_taken_for_a_process():
    errors = []
    thread = threading.Thread(
        target=lambda: errors.append(sonde("-p", str(threading.get_native_id()), "-e", "begin {}", status=1).stderr)
    )
    thread.start()
    thread.join()
    assert f"is a thread of process {os.getpid()}" in errors[0], errors


@at(*VMS)
def a_module_that_is_not_loaded_is_named():
    for probe in ("kprobe:dummy:dummy_xmit", "kprobe:dummy:*", "fentry:dummy:dummy_xmit", "rawtracepoint:dummy:x"):
        assert "the module 'dummy' is not loaded" in sonde("-e", f"{probe} {{}}", status=1).stderr


@at(*VMS)
def a_modules_addresses_keep_their_names_after_another_takes_its_place():
    script = "kprobe:ether_setup { @[kstack(2)] = count(); }"
    steps = "modprobe dummy numdummies=1; sleep 4; rmmod dummy; modprobe ifb numifbs=2; sleep 4; rmmod ifb"
    output = sonde("-q", "-f", "folded", "-e", script, "-c", f"sh -c '{steps}'").stdout
    expect(sorted(output.splitlines()), ["dummy_setup;ether_setup 1", "ifb_setup;ether_setup 2"])


@at(*VMS)
def a_modules_variable_has_an_address():
    shell("modprobe dummy numdummies=3")
    try:
        read = '/pid == cpid/ { @[probetype] = *(int32 *)kaddr("dummy:numdummies"); }'
        script = f"k:ksys_lseek, f:ksys_lseek, t:syscalls:sys_enter_lseek, rt:sched_process_exit {read}"
        expect(maps(trace(script, f"{WORKLOAD} seek 1"))["@"],
               dict.fromkeys(["kprobe", "fentry", "tracepoint", "rawtracepoint"], 3))
        assert "several symbols" in sonde("-e", 'begin { @ = kaddr("type_show"); }', status=1).stderr
    finally:
        shell("rmmod dummy")


@at(*VMS)
def functions_that_share_a_name_fire_under_every_provider():
    """Each of these files is shown by a type_show of its own."""
    files = ["/sys/bus/event_source/devices/software/type", "/sys/devices/system/cpu/cpu0/cache/index0/type"]
    kinds = ("kprobe", "kretprobe", "fentry", "fexit")
    script = "".join(f"{kind}:vmlinux:type_show /pid == cpid/ {{ @[probetype] = count(); }}" for kind in kinds)
    output = trace(script, f"grep -qx nothing {' '.join(files)}")
    expect(maps(output), {"@": dict.fromkeys(kinds, 2)})


@at(*VMS)
def a_cpu_that_comes_online_is_profiled():
    online = Path("/sys/devices/system/cpu/cpu1/online")
    online.write_text("0")
    script = 'profile:hz:99 /cpu == 1 && comm == "workload"/ { @ = count(); exit(); }'
    with running("-q", "-f", "json", "-e", script) as tracer:
        online.write_text("1")
        with started(f"taskset 2 {WORKLOAD} seek 100000000"):
            expect(maps(tracer.communicate(timeout=60)[0]), {"@": 1})


@at(*VMS)
def a_pid_filters_return_probes_that_another_tracer_shares():
    script = "ur:build/tests/named:named { @[pid] = count(); }"
    with started("build/tests/named stay") as ours, started("build/tests/named stay") as other:
        with running("-q", "-p", str(other.pid), "-e", script) as neighbour:
            output = sonde("-q", "-f", "json", "-p", str(ours.pid), "--max-events", "20", "-e", script).stdout
            interrupt(neighbour)
        expect(maps(output), {"@": {str(ours.pid): 20}})


@at("host", *VMS)
def comm_finds_a_process_by_its_id_in_any_namespace():
    script = SEEK + "{ print((comm(pid), comm(ppid), comm(4000000))); }"
    for prefix in ([], ["unshare", "-pf", "--mount-proc"]):
        command = [*prefix, harness.SONDE, "-q", "-e", script, "-c", f"{WORKLOAD} seek 1"]
        expect(subprocess.run(command, capture_output=True, text=True).stdout.strip(), "(workload, sonde, )")


@at(*VMS)
def a_kernel_function_that_returns_nothing_has_no_retval():
    for kind in ("kretprobe", "fexit"):
        assert "returns nothing" in sonde("-e", f"{kind}:put_fs_context retval", status=1).stderr


@at("host")
def samples_that_the_kernel_skips_are_counted():
    """The workload spends most of its time inside the second clause, where no sample can be taken."""
    script = "profile:hz:999 { @n = count(); } t:raw_syscalls:sys_enter { @s[kstack, ustack] = count(); }"
    command = f"bash -c 'TIMEFORMAT=%3U+%3S; time {WORKLOAD} seek 700000'"
    done = sonde("-q", "-f", "json", "--follow", "-e", script, "-c", command, keep_remarks=True)
    due = 999 * sum(map(float, done.stderr.split("+")))
    taken, missed = maps(done.stdout)["@n"], lost(done.stdout)["missed"]
    assert taken < 0.8 * due and taken + missed > 0.9 * due, (taken, missed, due)


@at(*HOSTS)
def stacks_that_are_cut_are_counted():
    def cut(stack):
        script = f"u:build/tests/exits-framed:nested /args.depth < 3/ {{ @[{stack}] = count(); }}"
        return lost(trace(script, "build/tests/exits-framed nested 300", "--follow"))

    expect([cut("ustack"), cut("ustack(200)"), cut("ustack(20)")], [{"stack_cut": 3}, {"stack_cut": 3}, {}])


@at(*VMS)
@last_of_all
def lockdown_is_named_as_the_cause():
    Path("/sys/kernel/security/lockdown").write_text("confidentiality")
    expect(records(sonde("-q", "-f", "json", "-e", "begin { print(6 * 7); }").stdout)[0]["data"], 42)
    for script in (READS, "begin { print(curtask->pid); }", "begin { print(*kptr(0x10)); }"):
        error = sonde("-e", script, "-c", "true", status=1).stderr
        assert re.search("ERROR: .*lockdown", error), error
