# The seeded simulation of the real core and journal.
TEST_PROGRAMS += $(BUILD)/sim
SOAK_SEEDS ?= 100000
SOAK_SHARE := 500

$(BUILD)/sim: $(call objects,$(wildcard tests/sim/*.c)) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)

.PHONY: soak
soak: ## run SOAK_SEEDS (100,000) seeds of the simulation, on every core
	@$(NEED) $(BUILD_PACKAGES)
	@+$(REMAKE) -s $(BUILD)/sim
	seq 1 $(SOAK_SHARE) $(SOAK_SEEDS) | xargs -P "$$(nproc)" -I{} $(BUILD)/sim {} $(SOAK_SHARE)
