"""Each example, against a workload whose answer is known."""
import re
import subprocess
from pathlib import Path

from harness import WORKLOAD as W, at, expect, sonde

DISK = "modprobe loop; truncate -s 4M /tmp/disk; losetup /dev/loop0 /tmp/disk"
WRITE = "dd if=/dev/zero of=/dev/loop0 bs=12288 count=5 oflag=direct status=none"

# The example, its command, its parameters, and what its output must match.
CHECKS = {
    "opens.bt": (f"{W} known", [], r'workload/\d+ open: filename="/no/such/file" flags=0x28000 retval=-2'),
    "execs.bt": ("sh -c '/bin/true one two'", [], r"\d+ +\d+ +/bin/true one two"),
    "exits.bt": ("sh -c 'exit 7'", [], r"sh/\d+ exit: status=7 signal=0"),
    "signals.bt": ("sh -c 'kill -TERM $$'", [], r'sh/\d+ signal: sig=15 target="sh"'),
    "sleeps.bt": (f"{W} nap 1000000005", [], r"workload/\d+ hrtimer_nanosleep: tv_sec=1 tv_nsec=5"),
    "slow-syscalls.bt": (f"{W} nap 400000000", ["--", "--ms=399"], r"workload +\d+ +nanosleep +\d{3,} ms"),
    "syscall-counts.bt": (f"{W} seek 4321", [], r"@\[workload, lseek\]: 4321"),
    "failed-syscalls.bt": (f"{W} seek 77", [], r"@\[workload, lseek, Bad file descriptor\]: 77"),
    "read-latency.bt": (f"{W} known", [], r"@us\[zero\]: \{ .count = 2,"),
    "file-bytes.bt": (
        "dd if=/dev/zero of=/dev/null bs=1000 count=9 status=none",
        [],
        r"@\[dd, vfs_write, null\]: 9000",
    ),
    "block-io.bt": (WRITE, [], r"@bytes\[loop0\]:\n\[8K, 16K\) +5 "),
    "run-queue.bt": (f"{W} nap 1000 20", [], r"@us\[workload\]: \{ .count = [2-9]\d"),
    "off-cpu.bt": (f"{W} nap 300000000", [], r"do_nanosleep\+\d+\n(?:[^@].*\n)*?, workload\]: [3-9]\d{5}\n"),
    "cpu-profile.bt": (f"{W} seek 300000", [], r"@\[workload, \n +syscall\+\d+.*\n(.*\n){1,6} +do_syscall_64\+"),
    "tcp-connects.bt": (f"{W} connect 4242", [], r"workload/\d+ connect: to=127.0.0.1 port=4242"),
    "tcp-retransmits.bt": (f"{W} backlog 4243", [], r"retransmit: from=127.0.0.1 to=127.0.0.1 port=4243"),
    "page-faults.bt": (f"{W} pages 500", [], r"@\[workload, \(anonymous\)\]: 5[0-4]\d\n"),
    "leaks.bt": (f"{W} leak 1", [], "".join(rf"@leaked\[leak\]: {size}\n" for size in (64, 300, 5000, 200000))),
    "who-returned.bt": (f"{W} known", ["do_filp*", "2"], r"do_filp_open: result=-2\n"),
    "call-flow.bt": (
        f"{W} known",
        ["ksys_read", "vfs_*"],
        r"-> ksys_read\n\d+ +-> vfs_read\n\d+ +<- vfs_read = 77 ",
    ),
    "nap.c": (f"{W} nap 1000000000", [], r"workload/\d+ hrtimer_nanosleep: tv_sec=1\n"),
}


# These see events of one task while another is running.
SCOPES = {name: [[], ["--follow"]] for name in ("run-queue.bt", "off-cpu.bt")}
# These would show the work of sonde and of this test too.
SCOPES |= {name: [["--follow"]] for name in ("leaks.bt", "call-flow.bt")}


def make_test(name):
    def test():
        command, parameters, pattern = CHECKS[name]
        if name == "block-io.bt":
            subprocess.run(DISK, shell=True, check=True)
        for scope in SCOPES.get(name, [[]]):
            output = sonde("-q", *scope, "-c", command, f"examples/{name}", *parameters).stdout
            assert re.search(pattern, output), output[-3000:]

    return at("6.12")(test)


globals().update({name: make_test(name) for name in CHECKS})


@at("host")
def every_example_is_tested():
    expect({path.name for path in Path("examples").iterdir()}, set(CHECKS))
