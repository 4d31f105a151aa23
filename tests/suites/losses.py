"""What cannot be recorded is counted: the kept and the lost add up to what happened."""
from pathlib import Path

from harness import HOSTS, SEEK, VMS, WORKLOAD, at, expect, lost, maps, records, trace


@at(*HOSTS)
def a_set_cap_is_exact_and_the_rest_is_counted():
    for update in ("@[args.offset] = count()", "@[args.offset] = 1", "@[args.offset, 1]++"):
        output = trace(f"config = {{ max_map_keys = 5000 }} {SEEK} {{ {update}; }}", f"{WORKLOAD} seek 6000")
        expect((len(maps(output)["@"]), lost(output)), (5000, {"map_full": 1000}))
        expect([record["type"] for record in records(output) if "kind" in record], ["loss_started", "loss"])


@at(*HOSTS)
def a_deleted_key_makes_room_under_a_cap():
    script = "let @m = hash(3); " + SEEK + "{ _ = delete(@m, args.offset - 3); @m[args.offset] = 1; }"
    output = trace(script, f"{WORKLOAD} seek 100")
    expect((sorted(maps(output)["@m"]), lost(output)), (["97", "98", "99"], {}))


@at(*HOSTS)
def the_mistakes_of_a_script_are_counted():
    script = SEEK + """{
        @q = sum(6 / (args.offset % 4));
        @c = sum(curtask->comm[args.offset] != 0);
        if (args.offset == 0) { while (true) { @n = count(); } }
    }"""
    output = trace(script, f"{WORKLOAD} seek 40")
    found = lost(output)
    expect((found["division_by_zero"], found["loop_limit"], maps(output)["@n"]), (10, 1, 1 << 23))
    expect(found["out_of_bounds"], 40 - 16)


@at("6.12")
def hits_inside_another_program_are_counted():
    script = "k:ksys_lseek /pid == cpid/ { print(arg1); } k:bpf_ringbuf_output { @seen = count(); }"
    output = trace(script, f"{WORKLOAD} seek 50")
    expect((lost(output), "@seen" in maps(output)), ({"missed": 50}, False))


@at("6.1")
def a_kernel_that_does_not_count_misses_says_unknown():
    for probe in ("kr:vfs_rea*", "k:vfs_read", "t:irq_vectors:local_timer_entry"):
        expect(lost(trace(probe + " { @ = count(); }", "true", keep_remarks=True)), {"missed": None})


@at(*VMS)
def signals_that_cannot_be_sent_are_counted():
    script = 'profile:hz:99 /pid == 0/ { signal("USR1"); @ = count(); }'
    output = trace(script, "sleep 0.3", "--unsafe")
    expect(lost(output), {"signal": maps(output)["@"]})


@at("6.12")
def runs_that_find_no_scratch_space_are_counted():
    model = Path("/sys/kernel/debug/sched/preempt")
    script = f"u:{WORKLOAD}:scratch_target {{ for $i : 0..1000000 {{ @n = count(); }} @done = count(); }}"
    model.write_text("full")
    try:
        output = trace(script, f"{WORKLOAD} call 1 40", "--no-feature", "preempt_guard")
    finally:
        model.write_text("voluntary")
    expect(lost(output), {"scratch": 40 - maps(output)["@done"]})


@at("host")
def returns_past_the_room_for_pending_calls_are_counted():
    script = f"ur:{WORKLOAD}:descend /pid == cpid/ {{ @[args.depth] = count(); }}"
    output = trace(script, f"{WORKLOAD} dive 400 800")
    expect(lost(output), {"missed_entry": 400 * 800 - sum(maps(output)["@"].values())})
