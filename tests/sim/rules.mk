# The seeded simulation of the real service, core and journal.
TEST_PROGRAMS += $(BUILD)/sim
SOAK_SEEDS ?= 100000
SOAK_SHARE := 500

# What it puts its own functions in place of: the store's thread, and the calls that it checks.
SIM_WRAPPED := store_start store_stop store_writes store_flush store_then store_read store_trouble \
	store_set_census writes_put_source writes_put_changes core_restore core_worker_gone \
	core_block_update

$(BUILD)/sim: $(call objects,$(wildcard tests/sim/*.c)) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) $(SIM_WRAPPED:%=-Wl,--wrap=%) -o $@ $^ $(MOUNT_LIBS)

.PHONY: soak
soak: ## run SOAK_SEEDS (100,000) seeds of the simulation, on every core
	@$(NEED) $(BUILD_PACKAGES)
	@+$(REMAKE) -s $(BUILD)/sim
	seq 1 $(SOAK_SHARE) $(SOAK_SEEDS) | xargs -P "$$(nproc)" -I{} $(BUILD)/sim {} $(SOAK_SHARE)
