# Each fuzz_NAME.c is a libFuzzer target. It starts from the files in seeds/NAME/, if there are any,
# and keeps what it learns in build/fuzz/corpus/NAME/. `make fuzz FUZZERS=NAME` runs one.
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_FLAGS ?= -max_total_time=60
FUZZ_PACKAGES := $(BUILD_PACKAGES) clang libclang-rt-dev
FUZZ_CFLAGS ?= -O1 -g

.PHONY: fuzz
fuzz: ## fuzz each parser for a minute, or as FUZZ_FLAGS says
	@$(NEED) $(FUZZ_PACKAGES)
	@+$(REMAKE) -s BUILD=$(BUILD)/fuzz CC=clang \
	    CFLAGS='$(FUZZ_CFLAGS) -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all' \
	    $(FUZZERS:%=fuzz-%)

# Only the folders that have parsers are built.
$(BUILD)/libparsers.a: $(call objects,$(filter sched/base/% sched/spec/% providers/%,$(SHARED_SOURCES))) \
	$(SCHEMA:=.o) $(SCHEMA:=.pb-c.o)
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(BUILD)/libparsers.a
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)

# Calls are given to a whole scheduler, but for its mount.
$(BUILD)/fuzz_calls: $(BUILD)/obj/tests/fuzz/fuzz_calls.o $(SHARED_OBJECTS) \
	$(call objects,$(call sources,fs/views fs/tree fs/remote))
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)

fuzz-%: $(BUILD)/fuzz_%
	@mkdir -p $(BUILD)/corpus/$*
	@$< -timeout=30 -artifact_prefix=$<- $(FUZZ_FLAGS) $(BUILD)/corpus/$* \
	    $(wildcard tests/fuzz/seeds/$*) >$<.log 2>&1 || { tail -n 60 $<.log; exit 1; }
	@echo "$*: $$(tail -n 1 $<.log)"
