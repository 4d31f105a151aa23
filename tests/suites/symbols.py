"""Values and names in programs as compilers and linkers really make them."""
import os
import select
import socket
from pathlib import Path

import prototypes
import harness
from harness import HOSTS, VMS, at, expect, maps, records, scratch, shell, sonde, started, trace

NAMED = os.path.abspath("tests/programs/named.c")
LINKERS = ("bfd", "gold", "lld")


def build(folder, command, **sources):
    for name, text in sources.items():
        Path(folder, f"{name}.c").write_text(text)
    shell(f"{prototypes.CLANG} -w -g {command}", cwd=folder)


def fetched(script, command, *options):
    return [record["data"]["args"] for record in records(trace(script, command, "--follow", *options))]


@at("host")
def random_prototypes_give_no_wrong_value():
    scalars = read = 0
    for toolchain in prototypes.TOOLCHAINS:
        wrong, counts = prototypes.check(harness.SONDE, toolchain, seed=7, count=40)
        expect(wrong, [])
        scalars += counts["scalar parameters"]
        read += counts["scalar parameters read"]
    assert read >= 0.95 * scalars, (read, scalars)


@at(*HOSTS)
def the_values_of_a_32_bit_program_are_refused():
    with scratch() as folder:
        source = "int add(int a, int b) { return a + b; } void _start(void) { add(11, 22); }"
        shell(f"echo '{source}' | gcc -m32 -g -nostdlib -static -fno-pic -x c - -o {folder}/narrow")
        for probe in ("u:{}:add a", "u:{}:add arg0", "ur:{}:add retval"):
            assert "32-bit" in sonde("-e", probe.format(f"{folder}/narrow"), "-c", "true", status=1).stderr


@at(*HOSTS)
def virtual_bases_and_templates_are_found():
    program = "build/tests/throws"
    script = f"""u:{program}:cpp:"store::inspect" near=left->shared far=leaf->shared leaf->own;
        u:{program}:cpp:"store::twice" n"""
    expect(fetched(script, program), [{"near": 4, "far": 4, "own": 3}, {"n": 21}, {"n": 50}])


@at(*HOSTS)
def what_cannot_be_read_is_shown_as_such_or_refused():
    source = """__attribute__((noinline)) double ratio(int a, double b) { return a / b; }
        __attribute__((noinline)) void nothing(int a) { __asm__ volatile("" :: "r"(a)); }
        int main(int n) { nothing(n + 4); return ratio(n + 6, n) != 7; }"""
    with scratch() as folder:
        build(folder, "-O2 a.c -o a", a=source)
        output = sonde("-q", "--follow", "-c", "./a", "-e", "ur:./a:nothing, ur:./a:ratio", cwd=folder).stdout
        expect([line.split(maxsplit=2)[2] for line in output.splitlines() if line],
               ["nothing: a=5", "ratio: a=7 b=(floating point) retval=(floating point)"])
        for name, cause in (("nothing", "returns nothing"), ("ratio", "floating-point register")):
            assert cause in sonde("-e", f"ur:./a:{name} {{ @ = retval; }}", cwd=folder, status=1).stderr
        done = sonde("-q", "--follow", "-c", "./a", "-e", "ur:./a:*i* { @[func] = retval; }", cwd=folder)
        assert "no retval to read" in done.stderr and "@[main]: 0" in done.stdout and "@[nothing" not in done.stdout

        build(folder, "-m32 -nostdlib -static b.c -o b", b="int add(int a) { return a; } void _start(void) {}")
        for script in ("u:./b:add a", "u:./b:add { @ = arg0; }", "ur:./b:add {}"):
            assert "32-bit" in sonde("-e", script, cwd=folder, status=1).stderr


@at(*HOSTS)
def a_usdt_probe_has_its_semaphore_and_its_own_static():
    sources = {
        "a": "static int n = 41; int bump(void) { return n++; } void fire(void); int main(void) { bump(); fire(); }",
        "b": """#define _SDT_HAS_SEMAPHORES 1
            #include <sys/sdt.h>
            unsigned short p_y_semaphore __attribute__((section(".probes")));
            static int n = 1000;
            void fire(void) { if (p_y_semaphore) DTRACE_PROBE1(p, y, n); n++; }""",
    }
    with scratch() as folder:
        for linker in LINKERS:
            build(folder, f"-O2 -fuse-ld={linker} a.c b.c -o a", **sources)
            expect(fetched(f"usdt:{folder}/a:p:y", f"{folder}/a"), [{"arg0": 1000}])
            build(folder, f"-O2 -fuse-ld={linker} -shared -fPIC b.c -o libb.so")
            build(folder, f"-O2 a.c {folder}/libb.so -o a")
            expect(fetched(f"usdt:{folder}/libb.so:p:y", f"{folder}/a"), [{"arg0": 1000}])


@at(*HOSTS)
def versions_and_copied_variables_are_told_apart():
    library = """int level = 1;
        int old(int n) { return n + level; } __asm__(".symver old,greet@V1");
        int new(int n) { return n - level; } __asm__(".symver new,greet@@V2");"""
    program = """extern int level; int greet(int), first(int); __asm__(".symver first,greet@V1");
        int main(void) { level = 77; first(1); greet(2); }"""
    with scratch() as folder:
        Path(folder, "v").write_text("V1 { global: level; greet; local: *; }; V2 { global: greet; } V1;")
        for linker in LINKERS:
            build(folder, f"-s -fuse-ld={linker} -shared -fPIC l.c -Wl,--version-script=v -o l.so", l=library)
            build(folder, f"-fuse-ld={linker} -fno-pic -no-pie a.c {folder}/l.so -o a", a=program)
            assert "R_X86_64_COPY" in shell(f"readelf -r {folder}/a").stdout
            for name, wanted in (("greet@V1", [1]), ("greet@V2", [2]), ("greet", [1, 2])):
                script = f'u:{folder}/l.so:"{name}" n=arg0:s32 level=(*uaddr("level"))'
                expect(fetched(script, f"{folder}/a"), [{"n": n, "level": 77} for n in wanted])


@at(*HOSTS)
def the_calls_of_an_ifunc_are_counted():
    source = """#include <string.h>
        static int slow(int n) { return n + 1; } static int fast(int n) { return n + 2; }
        static void *choose(void) { __builtin_cpu_init(); return __builtin_cpu_supports("sse2") ? fast : slow; }
        int step(int) __attribute__((ifunc("choose")));
        int main(void) {
            char text[100];
            for (int i = 0; i < 50; i++) { memset(text, 7, 61 + i % 2); text[61] = 0; step(strlen(text)); }
            return text[60] != 7;
        }"""
    with scratch() as folder:
        shell(f"cp -L /lib/x86_64-linux-gnu/libc.so.6 {folder}")
        for linker in LINKERS:
            build(folder, f"-fno-builtin -fuse-ld={linker} -Wl,-rpath,{folder} a.c -o a", a=source)
            script = f"""ur:{folder}/a:step {{ @step[retval] = count(); }}
                ur:{folder}/libc.so.6:strlen /retval == 61/ {{ @strlen = count(); }}
                u:{folder}/libc.so.6:memset /(int32)arg1 == 7/ {{ @memset[arg2] = count(); }}"""
            expect(maps(trace(script, f"{folder}/a", "--follow")),
                   {"@step": {"63": 50}, "@strlen": 50, "@memset": {"61": 25, "62": 25}})
        assert "not in this file" in sonde("-e", f"u:{folder}/libc.so.6:gettimeofday {{}}", status=1).stderr


@at(*HOSTS)
def a_process_is_probed_in_the_file_that_it_has_mapped():
    with scratch() as folder:
        shell(f"gcc -O2 -DNAME=serve {NAMED} -o svc; gcc -O2 -DNAME=other {NAMED} -o new", cwd=folder)
        with started(f"{folder}/svc stay") as service:
            for change in ("mv new svc", "rm svc"):
                shell(change, cwd=folder)
                for name in ("./svc", f"{folder}/svc", "svc", "*"):
                    done = sonde("-q", "-p", str(service.pid), "--max-events", "1", "-e", f"u:{name}:serve", cwd=folder)
                    assert "serve:" in done.stdout, done.stdout


@at(*VMS)
def a_process_in_a_container_is_probed_through_its_own_links():
    inside = "mount -t tmpfs none /mnt; cp build/tests/named /mnt/real; ln -s /mnt/real /mnt/app; exec /mnt/app stay"
    with started(f"unshare -m sh -c '{inside}'") as service:
        harness.wait_until(lambda: Path(f"/proc/{service.pid}/comm").read_text() == "app\n")
        assert "named:" in sonde("-q", "-p", str(service.pid), "--max-events", "1", "-e", "u:/mnt/app:named").stdout


def folded(command, folder):
    script = "t:syscalls:sys_enter_getppid /comm == \"app\"/ { @[ustack(1)] = count(); }"
    return sorted(sonde("-q", "--follow", "-f", "folded", "-c", command, "-e", script, cwd=folder).stdout.splitlines())


@at(*HOSTS)
def an_address_is_named_by_what_was_mapped_then():
    loader = """#include <dlfcn.h>
        void use(char *path, char *name, int calls) {
            void *library = dlopen(path, RTLD_NOW);
            while (calls--) ((long (*)(void))dlsym(library, name))();
            dlclose(library);
        }
        int main(void) { use("./alpha.so", "alpha", 3); use("./omega.so", "omega", 1);
            use("./alpha.so", "alpha", 2); }"""
    with scratch() as folder:
        for name in ("alpha", "omega"):
            gcc = f"gcc -O2 -DNAME={name} {NAMED}"
            shell(f"{gcc} -o {name}; {gcc} -shared -o {name}.so", cwd=folder)
        build(folder, "a.c -o app", a=loader)
        expect(folded("./app", folder), ["alpha 5", "omega 1"])

        upgrade = "sh -c 'cp alpha app; ./app; ./app; sleep 0.5; rm app; cp omega app; ./app; sleep 0.5; rm app'"
        expect(folded(upgrade, folder), ["alpha 2", "omega 1"])
        overwrite = "sh -c 'cp alpha app; ./app; sleep 0.5; cp omega app; ./app'"
        expect(folded(overwrite, folder), ["[unknown] 1", "omega 1"])


@at(*HOSTS)
def debuginfod_is_never_asked_but_the_command_keeps_its_setting():
    with socket.create_server(("127.0.0.1", 0)) as server, scratch() as folder:
        urls = f"http://127.0.0.1:{server.getsockname()[1]}"
        shell(f"gcc -O2 -s -rdynamic {NAMED} -o {folder}/app")
        done = sonde("-q", "--follow", "-e", f"u:{folder}/app:named {{ @[ustack] = count(); }}", "-c",
                     f"sh -c '{folder}/app; echo $DEBUGINFOD_URLS'", env={**os.environ, "DEBUGINFOD_URLS": urls})
        assert urls in done.stdout and "named+0" in done.stdout, done.stdout
        expect(select.select([server], [], [], 0)[0], [])
