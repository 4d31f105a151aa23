# Targets that install what they need, and then check or measure the project.
.PHONY: demo test test-all test-build lint format bench fuzz sanitized test-programs bench-programs

JOBS := -j$(shell nproc)
SUBMAKE := $(MAKE) --no-print-directory -s $(JOBS)
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
COMPILE_BPF = $(CLANG) $(BPF_FLAGS) -Icli -g -c
C_FILES := $(wildcard $(FOLDERS:=/*.[ch]) bpf/*.[ch] tests/*/*.c bench/*.[ch] examples/*.c)
CXX_FILES := $(wildcard tests/*/*.cc)
BPF_FILES := $(wildcard bpf/*.c tests/bpf/*.c bench/*.bpf.c examples/*.c)
# A BPF program's parameters are fixed, and it gets addresses as numbers.
BPF_CHECKS := -misc-unused-parameters,-performance-no-int-to-ptr
TIDY_FILES := $(filter-out $(BPF_FILES),$(filter %.c,$(C_FILES)))
SHELL_FILES := .ci/run $(filter-out %.mk,$(wildcard scripts/*)) packaging/completion.bash

demo:
	@scripts/setup build
	@$(SUBMAKE)
	@scripts/demo

test-build:
	@scripts/setup build vm test
	@$(SUBMAKE) all test-programs sanitized from-clone
	@$(SUBMAKE) deb

test: test-build
	@tests/run

test-all: test-build
	@tests/prototypes.py 1000 500
	@tests/run --all

sanitized:
	@$(MAKE) BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZERS)' all $(BUILD)/sanitized/unit

test-programs: $(addprefix $(BUILD)/tests/,workload shop shop-plain object.o exits exits-framed \
	throws goroutines named)

$(BUILD)/tests/exits $(BUILD)/tests/named: $(BUILD)/tests/%: tests/programs/%.c
	@mkdir -p $(@D)
	gcc $(WARNINGS) -O2 -g -o $@ $<

$(BUILD)/tests/exits-framed: tests/programs/exits.c
	@mkdir -p $(@D)
	gcc $(WARNINGS) -O0 -g -o $@ $<

$(BUILD)/tests/throws: tests/programs/throws.cc
	@mkdir -p $(@D)
	g++ $(WARNINGS) -O2 -g -o $@ $<

$(BUILD)/tests/goroutines: tests/programs/goroutines.go
	GOCACHE=$(abspath $(BUILD))/go-cache go build -o $@ $<

$(BUILD)/tests/object.o: tests/bpf/object.c
	@mkdir -p $(@D)
	$(COMPILE_BPF) -o $@ $<

$(BUILD)/tests/workload: tests/programs/workload.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) -O1 -g -fno-omit-frame-pointer -pthread -o $@ $<

$(BUILD)/tests/shop: tests/programs/shop.c
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -O2 -g -fno-optimize-sibling-calls -fno-ipa-cp -fno-ipa-sra -o $@ $<

$(BUILD)/tests/shop-plain: tests/programs/shop.c
	@mkdir -p $(@D)
	$(CC) $(WARNINGS) -O0 -g -no-pie -o $@ $<

$(BUILD)/unit: tests/unit/unit.c $(LIBRARY)
	$(LINK) $(PREPROCESS) $(WARNINGS) -o $@ $^ $(LIBS)

lint:
	@scripts/setup build lint test
	@$(SUBMAKE) $(BUILD)/gen/grammar.c $(BUILD)/gen/syscalls.inc
	@$(MAKE) --no-print-directory -s lint-installed

.PHONY: lint-installed
lint-installed:
	$(LLVM_BIN)/clang-format --dry-run -Werror $(C_FILES) $(CXX_FILES)
	$(LLVM_BIN)/clang-tidy --quiet $(CXX_FILES) -- -w -fno-caret-diagnostics
	test -z "$$(gofmt -l tests)" && GOCACHE=$(abspath $(BUILD))/go-cache go vet tests/programs/*.go
	rustfmt --check tests/programs/*.rs
	scripts/check-layers
	shellcheck $(SHELL_FILES)
	flake8 --max-line-length 120 tests/run tests bench
	mypy --strict --cache-dir $(BUILD)/mypy --no-error-summary bench
	tsc --noEmit --strict --allowJs --checkJs --target es2020 --lib es2022,dom,dom.iterable \
		--typeRoots runtime runtime/flamegraph.js runtime/flamegraph.d.ts
	$(LLVM_BIN)/clang-tidy --quiet --checks=$(BPF_CHECKS) $(BPF_FILES) -- $(BPF_FLAGS) -Icli -fno-caret-diagnostics
	echo $(TIDY_FILES) | xargs -n 1 -P $(shell nproc) sh -c \
		'$(LLVM_BIN)/clang-tidy --quiet "$$@" -- $(subst ",\",$(subst ',,$(PREPROCESS))) -fno-caret-diagnostics' sh

format:
	$(LLVM_BIN)/clang-format -i $(C_FILES) $(CXX_FILES)

# BPFTRACE names the binaries to measure against; ROWS is a pattern that picks rows.
BPFTRACE ?= bpftrace
bench:
	@scripts/setup build vm bench
	@$(SUBMAKE) all bench-programs
	@bench/run.py --rows '$(ROWS)' $(if $(TOOLS),--tools $(TOOLS)) $(BPFTRACE)

bench-programs: $(addprefix $(BUILD)/bench/,load floor floor.bpf.o)

$(BUILD)/bench/floor: bench/floor.c bench/floor.h
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -iquote . $(WARNINGS) -O1 -o $@ $< -lbpf

$(BUILD)/bench/floor.bpf.o: bench/floor.bpf.c bench/floor.h
	@mkdir -p $(@D)
	$(COMPILE_BPF) -o $@ $<

$(BUILD)/bench/load: bench/load.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(WARNINGS) -O1 -g -fno-omit-frame-pointer -fno-optimize-sibling-calls -pthread -o $@ $<

FUZZ_SECONDS ?= 1200
fuzz:
	@scripts/setup build fuzz
	@$(SUBMAKE) BUILD=$(BUILD)/fuzz CC=$(CLANG) CFLAGS='$(SANITIZERS) -fsanitize=fuzzer-no-link' \
		$(BUILD)/fuzz/fuzzer
	@mkdir -p $(BUILD)/fuzz/corpus
	$(BUILD)/fuzz/fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -timeout=10 \
		-artifact_prefix=$(BUILD)/fuzz/ $(BUILD)/fuzz/corpus tests/cases examples

$(BUILD)/fuzzer: tests/fuzz/parsers.c $(LIBRARY)
	$(LINK) $(PREPROCESS) $(WARNINGS) -fsanitize=fuzzer -o $@ $^ $(LIBS) -lstdc++
