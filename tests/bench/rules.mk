# make bench ROWS='throughput tcp' BENCH_FLAGS='--scale 0.1 --repeats 1' PEERS=DIR
# All are optional. tests/bench/install-peers DIR installs the other schedulers. WORKFLOWS=DIR gives
# the row `planner` a folder of recorded workflows.
BENCH_TOOLS := $(BUILD)/bench-load $(BUILD)/bench-spawn $(BUILD)/slow.so
TEST_TOOLS += $(BENCH_TOOLS)

$(BUILD)/bench-%: $(BUILD)/obj/tests/bench/%.o $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)

.PHONY: bench
bench: ## measure speed and size beside xargs and other schedulers; ROWS chooses among them
	@$(NEED) $(BUILD_PACKAGES) python3-pytest iproute2
	@+$(REMAKE) -s all $(BENCH_TOOLS)
	@PILOTFS_BUILD='$(abspath $(BUILD))' PEERS='$(abspath $(PEERS))' \
	    WORKFLOWS='$(abspath $(WORKFLOWS))' \
	    $(PYTHON) tests/bench/bench.py $(BENCH_FLAGS) $(ROWS)
