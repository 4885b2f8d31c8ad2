# A library that steps the wall clock of the processes that preload it.
TEST_TOOLS += $(BUILD)/stepped-clock.so

$(BUILD)/stepped-clock.so: tests/clock/stepped.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -O1 -Wall -shared -fPIC -o $@ $<

# A static worker preloads nothing, and a mount takes the worker that is beside it.
TEST_TOOLS += $(BUILD)/preloadable/pilotfs $(BUILD)/preloadable/pilotfs-worker

$(BUILD)/preloadable/pilotfs: $(BUILD)/pilotfs-scheduler
	install -D $< $@

$(BUILD)/preloadable/pilotfs-worker: $(WORKER_INPUTS)
	@mkdir -p $(@D)
	$(link-shared)
