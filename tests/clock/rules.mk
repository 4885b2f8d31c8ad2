# A library that steps the wall clock of the processes that preload it.
TEST_TOOLS += $(BUILD)/stepped-clock.so

$(BUILD)/stepped-clock.so: tests/clock/stepped.c
	@mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -O1 -Wall -shared -fPIC -o $@ $<
