"""The REPL, through a real pseudo-terminal and through a pipe."""
import contextlib
import os
import pty
import re
import select
import subprocess
import tempfile
import time
from pathlib import Path

import harness
from harness import HOSTS, VMS, WORKLOAD, at, expect, sonde


class Terminal:
    def __init__(self, state):
        self.pid, self.fd = pty.fork()
        if not self.pid:
            os.execve(
                harness.SONDE, ["sonde"], {**os.environ, "XDG_STATE_HOME": state, "TERM": "xterm", "NO_COLOR": "1"}
            )
        self.screen = ""
        self.see("sonde> ")

    def see(self, pattern):
        deadline = time.monotonic() + 90
        while not (match := re.search(pattern, re.sub(r"\x1b\[[?0-9;]*[A-Za-z]|\r", "", self.screen), re.S)):
            assert time.monotonic() < deadline, f"never saw {pattern!r} in {self.screen[-2000:]!r}"
            if select.select([self.fd], [], [], 1)[0]:
                self.screen += os.read(self.fd, 65536).decode(errors="replace")
        self.screen = match.string[match.end():]
        return match

    def type(self, keys, then):
        os.write(self.fd, keys.encode())
        return self.see(then)


@contextlib.contextmanager
def terminal():
    with tempfile.TemporaryDirectory() as state:
        session = Terminal(state)
        session.state = state
        try:
            yield session
        finally:
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                os.kill(session.pid, 9)
                os.waitpid(session.pid, 0)
            os.close(session.fd)


@at(*VMS)
def explores_the_kernel():
    with terminal() as t:
        t.type(
            "hrtimer_nanosle\t rq\t->tv_s\t\n", r"hrtimer_nanosleep rqtp->tv_sec\n\[1\] attached to 1 function.*sonde> "
        )
        t.type("half typed", "half typed")
        subprocess.run([WORKLOAD, "nap", "1000000000"])
        t.see(r"workload/\d+ hrtimer_nanosleep: tv_sec=1\nsonde> half typed")
        t.type("\x03", "sonde> ")
        t.type("kretprobe:vfs_read /args.count == 77/ { @n[comm] = count(); }\n", r"\[2\] attached.*sonde> ")
        subprocess.run([WORKLOAD, "known"])
        t.type(":list\n", r"\[1\] +1 hits.*\[2\] +2 hits.*sonde> ")
        t.type("k:vfs_write, k:vfs_read+1 { @other = 1; }\n", r"ERROR: cannot attach.*sonde> ")
        t.type(":detach all\n", r"\[1\] detached.*sonde> ")
        expect(Path("/sys/kernel/tracing/enabled_functions").read_text(), "")
        t.type("vfs_open path->dentry->d_nam\t.le\t", r"d_name\.len")
        t.type("\x03", "sonde> ")
        t.type("\x04", r"@n\[workload\]: 2")


@at(*HOSTS)
def edits_completes_and_remembers():
    with terminal() as t:
        t.type("curtask->real_par\t->tgi\t == ppid\n", r"\ntrue\nsonde> ")
        t.type(f"u:{WORKLOAD[:-2]}\tscratch_t\t te\t\n", r"scratch_target text\n\[1\] attached.*sonde> ")
        t.type("\x1b[200~begin\n{\n\t@pasted = 41;\n}\n\x1b[201~\n", "sonde> ")
        t.type("print(\n", r"\.\.\.> ")
        t.type("@past\t + 1)\n", r"\n42\nsonde> ")
        t.type("print((1]\n", "syntax error.*sonde> ")
        t.type("\x12real_p\n", r"\ntrue\nsonde> ")
        t.type(":wat\t @pasted 50ms\n", r"any key ends\n\n@pasted: 41")
        t.type("q", "sonde> ")
        history = Path(t.state, "sonde/history")
        assert "real_parent" in history.read_text()
        expect(history.stat().st_mode & 0o777, 0o600)


@at(*HOSTS)
def a_flood_does_not_lock_the_user_out():
    with terminal() as t:
        t.type('interval:ms:1 { unroll(50) { print("flood"); } }\n', r"more lines not shown")
        t.type("\x03", r"clauses go on")
        t.type(":detach 1\n", r"\[1\] detached")


@at(*HOSTS)
def a_pipe_shares_maps_and_survives_errors():
    with tempfile.TemporaryDirectory() as folder:
        done = sonde(
            "-i",
            input=f"""$x = 20
@m["a"] = $x
@m["a much longer key"] = 5000000000
@m["a"] = "text"
nonsense(
1)
macro two() {{ 2 }}
@m["a"] * two
interval:s:99 {{ unroll(100) {{ unroll(5) {{ @big = hist(rand); }} }} }}
interval:s:99 {{ @m["b"] = two; }}
:drop @m
:save {folder}/s.bt
:save {folder}/s.bt
:detach 1
:load {folder}/s.bt
end {{ print("bye"); }}
""",
        )
    harness.compare(
        done.stdout,
        f"""40
[1] attached to 1 trigger
saved 1 clause to {folder}/s.bt
[1] detached
[2] attached to 1 trigger
[3] will run at the end
bye
@m[a]: 20
@m[a much longer key]: 5000000000""",
    )
    for reason in ("cannot take string", "@m got that type here", "no function 'nonsense'", "LLVM", "in use", "exists"):
        assert reason in done.stderr, reason


@at(*HOSTS)
def an_input_of_many_lines_is_one_input():
    body = '$n += 1; // }\n/* )\n } */ if ($n) { print(\n"}"); }\n'
    output = sonde("-i", input="begin {\n$n = 0;\n" + body * 300 + "print($n);\n}\n7\n").stdout
    expect(output.split(), ["}"] * 300 + ["300", "7"])


@at("host")
def memory_and_descriptors_stay_flat():
    with subprocess.Popen(
        [harness.SONDE, "-i"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as process:

        def cycle(times):
            for _ in range(times):
                process.stdin.write(f"u:{WORKLOAD}:scratch_target {{ @c[comm] = count(); }}\n:detach all\n")
                assert "attached" in process.stdout.readline() and "detached" in process.stdout.readline()
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            return len(os.listdir(f"/proc/{process.pid}/fd")), pages

        (descriptors, pages), (later_descriptors, later_pages) = cycle(10), cycle(100)
        process.stdin.close()
    expect(later_descriptors, descriptors)
    assert later_pages - pages < 64, (pages, later_pages)


@at(*HOSTS)
def a_command_ends_a_clause_with_no_action():
    done = sonde("-i", input=f"u:{WORKLOAD}:scratch_target text /pid == 1/\n:list\nquit\n1 + 1\n")
    expect((done.stderr, done.stdout.count("scratch_target"), "2\n" in done.stdout), ("", 1, False))
