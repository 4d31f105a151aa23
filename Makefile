# `make` builds build/sonde and installs nothing. See the README for the other targets.

VERSION := 0.1.0
BUILD ?= build
PREFIX ?= /usr/local
LLVM_CONFIG ?= $(firstword $(foreach v,19 20 21 22 18,$(shell command -v llvm-config-$(v))) llvm-config)
# Linked statically, LLVM's BPF parts start in half the time.
LLVM_LINK ?= static
CFLAGS ?= -O2 -g

FOLDERS := base system probes lexer parser sema runtime codegen stdlib cli
SOURCES := $(wildcard $(FOLDERS:=/*.c))
GENERATED := $(BUILD)/gen/grammar.c $(BUILD)/gen/scanner.c
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(GENERATED:.c=.o)
LIBRARY := $(filter-out $(BUILD)/cli/main.o,$(OBJECTS))

LLVM_PARTS := bpfcodegen bpfasmparser bpfdisassembler passes analysis
LLVM_BIN := $(shell $(LLVM_CONFIG) --bindir 2>/dev/null)
CLANG ?= $(LLVM_BIN)/clang
# Loaded on first use, by this name.
ZYDIS := $(shell objdump -p $$($(CC) -print-file-name=libZydis.so) 2>/dev/null | sed -n 's/^ *SONAME *//p')
PREPROCESS := -std=gnu11 -D_GNU_SOURCE -iquote . -iquote $(BUILD)/gen \
	-isystem $(shell $(LLVM_CONFIG) --includedir 2>/dev/null) \
	-DSONDE_VERSION='"$(VERSION)"' -DCLANG_PROGRAM='"$(CLANG)"' -DZYDIS_LIBRARY='"$(ZYDIS)"' \
	-DTABLE_OBJECT='"$(BUILD)/bpf/table.o"' $(CPPFLAGS)
BPF_FLAGS = -target bpf -O2 -iquote . -idirafter /usr/include/$(shell $(CC) -dumpmachine)
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wno-missing-field-initializers
COMPILE = $(CC) $(PREPROCESS) $(WARNINGS) $(CFLAGS) -MMD -MP
LLVM_LIBS = $(shell $(LLVM_CONFIG) --link-$(LLVM_LINK) --ldflags --libs --system-libs $(LLVM_PARTS) \
	| tr ' ' '\n' | grep -Ev 'libz3|xml2|Polly')
CXX_RUNTIME := $(if $(filter static,$(LLVM_LINK)),-l:libstdc++.a -static-libgcc,-lstdc++)
# A position-independent LLVM has 200,000 relocations to apply at every start.
LINK = $(CC) $(CFLAGS) -no-pie -Wl,--gc-sections,--as-needed $(LDFLAGS)
LIBS = $(LLVM_LIBS) $(CXX_RUNTIME) -liberty -lbpf -ldw -lelf -ledit -lm

.DELETE_ON_ERROR:
.PHONY: all clean

all: $(BUILD)/sonde

$(BUILD)/sonde: $(OBJECTS)
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/%.o: %.c | $(BUILD)/gen/grammar.c $(BUILD)/gen/syscalls.inc
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# Block placement makes the end of a loop fall through to its head, which Linux 6.1 refuses.
$(BUILD)/bpf/table.o: bpf/table.c $(wildcard bpf/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) $(WARNINGS) -mcpu=v3 -mllvm -disable-block-placement -c -o $@ $<

$(BUILD)/gen/%.o: $(BUILD)/gen/%.c | $(BUILD)/gen/grammar.c
	$(COMPILE) -Wno-sign-compare -Wno-unused-but-set-variable -Wno-unused-function \
		-Wno-misleading-indentation -c -o $@ $<

$(BUILD)/gen/grammar.c: parser/grammar.y
	@mkdir -p $(@D)
	bison -Wall -Wno-precedence -Werror --header=$(@:.c=.h) -o $@ $<

$(BUILD)/gen/scanner.c: lexer/scanner.l
	@mkdir -p $(@D)
	flex -o $@ $<

$(BUILD)/gen/syscalls.inc:
	@mkdir -p $(@D)
	echo '#include <asm/unistd.h>' | $(CC) -E -dM - | \
		awk '$$2 ~ /^__NR_/ && ($$3 < 335 || $$3 > 400) && $$3 <= 450 \
			{ printf "[%s] = \"%s\",\n", $$3, substr($$2, 6) }' >$@

# Files that the assembler embeds.
$(BUILD)/stdlib/stdlib.o: stdlib/prelude.bt
$(BUILD)/cli/object.o: cli/sonde.h
$(BUILD)/runtime/linker.o: $(BUILD)/bpf/table.o
$(BUILD)/runtime/flamegraph.o: runtime/flamegraph.js

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d)
-include $(wildcard scripts/*.mk)
