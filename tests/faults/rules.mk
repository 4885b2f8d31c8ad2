# Libraries that tests preload into a mount. Never with a sanitizer, which would have to come first.
TEST_TOOLS += $(BUILD)/quota.so

$(BUILD)/%.so: tests/faults/%.c
	@mkdir -p $(@D)
	$(CC) $(PROJECT_FLAGS) -O1 -shared -fPIC -o $@ $< -ldl

TEST_TOOLS += $(BUILD)/copy-attempt

$(BUILD)/copy-attempt: $(BUILD)/obj/tests/faults/copy_attempt.o $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)
