"""User programs, stacks, BPF objects and the profiling of BPF programs."""
import os
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import harness
from harness import HOSTS, NEW_VMS, SEEK, VMS, WORKLOAD, at, expect, maps, records, running, sonde, trace, wait_until

SHOP = "build/tests/shop"


def line_of(marker):
    lines = Path("tests/programs/shop.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if marker in line)


@at(*HOSTS)
def a_line_is_probed_in_each_inlined_copy_with_its_locals():
    script = (
        f"u:{SHOP}@shop.c:{line_of('tests probe this')} price /pid == cpid/; "
        f"u:{SHOP}@shop.c:{line_of('and this one')} doubled /pid == cpid/"
    )
    found = sorted(tuple(*record["data"]["args"].items()) for record in records(trace(script, SHOP)))
    expect(found, [("doubled", 42), ("price", 21), ("price", 42)])
    assert "inlined everywhere" in sonde("-e", f"u:{SHOP}:tally {{}}", status=1).stderr


@at(*HOSTS)
def debug_information_can_be_in_another_folder():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            f"mkdir {folder}/d; objcopy --only-keep-debug {SHOP} {folder}/d/shop.debug; "
            f"objcopy -g --add-gnu-debuglink={folder}/d/shop.debug {SHOP} {folder}/shop",
            shell=True,
            check=True,
        )
        script = f"u:{folder}/shop:settle order->item"
        assert "no debug information" in sonde("-e", script, status=1).stderr
        expect(
            records(trace(script, f"{folder}/shop", "--debuginfo", f"{folder}/d"))[0]["data"]["args"], {"item": "nuts"}
        )


@at(*VMS)
def stacks_of_a_process_that_has_exited_have_symbols():
    output = sonde(
        "-q",
        "-e",
        f'ur:{SHOP}-plain:depth /retval == 10/ {{ @[usym(reg("ip"))] = count(); }} '
        f"u:{WORKLOAD}:nap+4 {{ @s[ustack(2)] = count(); }}",
        "-c",
        f"sh -c '{SHOP}-plain; {WORKLOAD} nap 1'",
    ).stdout
    assert re.search(
        r"@\[depth\]: 1\n@s\[\n +nap\+4@\S+workload.c:\d+\n +main\+\d+@\S+workload.c:\d+\n\]: 1", output
    ), output


@at(*VMS)
def a_container_is_symbolized_from_its_own_files():
    inside = f"mount -t tmpfs none /mnt; cp {WORKLOAD} /mnt/inner; exec /mnt/inner nap 300000000"
    output = sonde(
        "-q",
        "-f",
        "folded",
        "-e",
        'hrtimer_nanosleep /comm == "inner"/ { @[dw_ustack] = count(); }',
        "-c",
        f"unshare -m sh -c '{inside}'",
    ).stdout
    assert re.fullmatch(r"_start;.*;main;nap;syscall 1\n", output), output


@at(*HOSTS, "6.1")
def a_library_inside_a_zip_archive_can_be_probed():
    """The loader is played by a script that maps the function's bytes from the archive and calls them."""
    with tempfile.TemporaryDirectory() as folder:
        archive, member = f"{folder}/app.zip", Path(WORKLOAD).read_bytes()
        with zipfile.ZipFile(archive, "w") as packed:
            packed.comment = b"a comment"
            packed.writestr("small/w", member, zipfile.ZIP_DEFLATED)
            packed.writestr("lib/w", member)
        symbols = subprocess.run(["nm", WORKLOAD], capture_output=True, text=True, check=True).stdout
        offset = Path(archive).read_bytes().index(member) + int(re.search(r"(\w+) T scratch_target\n", symbols)[1], 16)
        Path(f"{folder}/load.py").write_text(
            f"import ctypes, mmap, os\nfile = os.open('{archive}', os.O_RDONLY)\n"
            "map = ctypes.CDLL(None).mmap\nmap.restype = ctypes.c_void_p\n"
            "base = map(None, os.fstat(file).st_size, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE, file, 0)\n"
            f"ctypes.CFUNCTYPE(None, ctypes.c_long)(base + {offset})(42)\n"
        )
        script = f'u:"{archive}!/lib/w":scratch_target /pid == cpid/ {{ @ = (int64)args.text; }}'
        expect(maps(trace(script, f"{sys.executable} {folder}/load.py")), {"@": 42})
        for name, cause in (("small/w", "it is compressed"), ("lib/x", "No such file")):
            assert cause in sonde("-e", f'u:"{archive}!/{name}":scratch_target {{}}', "-c", "true", status=1).stderr


@at("host", *VMS)
def a_return_probe_does_not_cut_a_dwarf_stack_short():
    script = f"ur:{WORKLOAD}:nap {{}} t:syscalls:sys_enter_nanosleep /pid == cpid/ {{ @[dw_ustack] = count(); }}"
    output = sonde("-q", "-f", "folded", "-e", script, "-c", f"{WORKLOAD} nap 1").stdout
    assert re.fullmatch(r"_start;.*;main;nap;syscall 1\n", output), output


@at("host")
def a_sample_is_named_in_either_space():
    script = "profile:hz:997 { @[usermode, func] = count(); }"
    found = maps(trace(script, f"{WORKLOAD} seek 2000000", "--follow"))["@"]
    assert "1,syscall" in found and not any(key.startswith("0,0x") for key in found), found


@at(*VMS)
def an_ended_container_is_held_only_while_a_map_mentions_it():
    def held():
        return sum("mnt:" in os.path.realpath(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir())

    script = """hrtimer_nanosleep /comm == "kept"/ { @[ustack(2)] = count(); }
        self:signal:SIGUSR1 { print(@); clear(@); }"""
    with running("-q", "-f", "folded", "-e", script) as process:
        before = held()
        for name in ("kept", "other", "another"):
            inside = f"mount -t tmpfs none /mnt; cp {WORKLOAD} /mnt/{name}; exec /mnt/{name} nap 200000000"
            subprocess.run(["unshare", "-m", "sh", "-c", inside], check=True)
        wait_until(lambda: held() == before + 1)
        process.send_signal(signal.SIGUSR1)
        expect(process.stdout.readline(), "main;syscall 1\n")
        wait_until(lambda: held() == before)


@at(*HOSTS)
def a_stack_keeps_its_symbols_while_other_processes_are_forgotten():
    script = f"u:{WORKLOAD}:nap {{ @[usym(reg(\"ip\"))] = count(); }}"
    churn = f"{WORKLOAD} nap 1; for i in $(seq 1500); do (:); done; sleep 6"
    expect(maps(trace(script, f"sh -c '{churn}'", "--follow")), {"@": {"nap": 1}})


@at(*VMS)
def dwarf_stacks_reach_the_start_without_frame_pointers():
    output = sonde(
        "-q", "-f", "folded", "-e", "hrtimer_nanosleep { @[comm, dw_ustack, kstack(1)] = count(); }", "-c", "sleep 0.01"
    ).stdout
    assert re.fullmatch(
        r"sleep;[^;]+;__libc_start_main;.*nanosleep;clock_nanosleep;hrtimer_nanosleep 1\n", output
    ), output


@at(*NEW_VMS)
def all_of_libc_can_be_probed():
    found = maps(trace("u:libc:* /pid == cpid/ { @[func] = count(); }", f"{WORKLOAD} seek 7", timeout=300))
    expect(found["@"]["syscall"], 7)


def compile_object(folder, source):
    Path(folder, "p.c").write_text(source)
    return f"{folder}/p.c"


@at(*VMS)
def an_object_runs_with_maps_globals_subprograms_and_relocations():
    found = records(
        sonde("-q", "-f", "json", "build/tests/object.o", "-c", f"sh -c '{WORKLOAD} seek 4; {WORKLOAD} call 1'").stdout
    )
    expect(
        [(line["data"]["probe"], line["data"]["args"]) for line in found if line["type"] == "event"],
        [("sys_enter_lseek", {"fd": -1, "offset": 2}), ("wide", {"offset": 3}), ("bad", {"nothing": None})],
    )
    expect([line["data"] for line in found if line["type"] == "map"], [{"@seen": {"-1": 3}}, {"@total": 14}])


@at(*HOSTS)
def bad_objects_get_clear_errors():
    with tempfile.TemporaryDirectory() as folder:
        for section, reason in [
            ("syscalls:sys_enter_mmap addr len prot flags", "at most three"),
            ("a;b", "is not [exec"),
            ("syscalls:sys_enter_nothing", "nothing matches"),
        ]:
            source = f'#include <sonde.h>\nSEC("{section}") int f(void *ctx) {{ return 0; }}'
            assert reason in sonde(compile_object(folder, source), status=1).stderr
        Path(folder, "text.o").write_text("not an object")
        assert "not a BPF object" in sonde(f"{folder}/text.o", status=1).stderr


@at(*VMS)
def a_bpf_program_is_profiled():
    with running("-e", f"u:{WORKLOAD}:scratch_target {{ @ = count(); }}"):
        output = sonde(
            "-q",
            "-f",
            "json",
            "--profile-prog",
            "uprobe_build_tests_workload_scratch_target_1",
            "--events",
            "cpu-clock,page-faults",
            "-c",
            f"{WORKLOAD} call 321",
        ).stdout
    found = records(output)[0]["data"]
    expect((found["runs"], found["events"]["page-faults"]["total"]), (321, 0))
    assert found["events"]["cpu-clock"]["total"] > 0


@at(*HOSTS)
def a_failed_counter_read_is_counted_with_its_cause():
    output = trace(SEEK + '{ _ = task_counter("cs"); }', f"{WORKLOAD} seek 5")  # in a second thread
    loss = records(output)[-1]
    expect((loss["kind"], loss["count"], "another task" in loss["msg"]), ("counter_read", 5, True))


@at(*VMS)
def signals_and_packets():
    done = sonde("-q", "--unsafe", "-e", SEEK + '{ signal("KILL"); @ = count(); }', "-c", f"{WORKLOAD} seek 100000")
    assert 1 <= int(done.stdout.split()[-1]) < 100000
    sonde(
        "-q",
        "-e",
        'fentry:__dev_queue_xmit { _ = skboutput("/tmp/c.pcap", args.skb, args.skb.len, 14); exit(); }',
        "-c",
        f"{WORKLOAD} connect 4321",
    )
    packet = Path("/tmp/c.pcap").read_bytes()[40:]
    expect((packet[0], packet[16:20], int.from_bytes(packet[22:24], "big")), (0x45, bytes([127, 0, 0, 1]), 4321))


@at(*VMS)
def an_exact_name_means_every_function_that_has_it():
    listed = Path("/sys/kernel/tracing/available_filter_functions").read_text().splitlines()
    output = sonde("--dry-run", "-f", "json", "-e", "k:type_show {} k:vfs_read {}").stdout
    expect(records(output)[0]["count"], sum(line.split()[0] == "type_show" for line in listed) + 1)
    assert "sched_clock" not in listed
    assert "closed to tracing" in sonde("--dry-run", "-e", "k:sched_clock {}", status=1).stderr


@at(*VMS)
def probes_are_live_when_sonde_says_attached():
    done = sonde("-e", 'k:ksys_write /comm == "sonde" && arg0 == 2/ { print(str(arg1, 9)); exit(); }')
    expect(done.stdout.strip(), "Attached")


@at(*VMS)
def listing_shows_arguments():
    harness.compare(
        sonde("-lv", "kprobe:vfs_open,t:syscalls:sys_enter_close").stdout,
        "kprobe:vfs_open\n    const struct path * path\n    struct file * file\n"
        "tracepoint:syscalls:sys_enter_close\n    int __syscall_nr\n    unsigned int fd",
    )


@at(*VMS)
def modules_have_their_own_types():
    found = maps(
        trace(
            'kprobe:overlay:ovl_getattr path->dentry->d_name.name /pid == cpid && name == "passwd"/ '
            "{ @[sizeof(struct ovl_fs) > 0] = count(); }",
            "test -f /etc/passwd",
        )
    )
    expect(found, {"@": {"true": 1}})
