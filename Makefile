# Builds pilotfs and pilotfs-worker into $(BUILD).
VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g

LIBRARIES := fuse3 libuv inih sqlite3 libsodium jansson expat
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wno-unused-parameter
PROJECT_FLAGS = -std=gnu11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DFUSE_USE_VERSION=35 \
	-DPILOTFS_VERSION='"$(VERSION)"' -Iinclude -I. -pthread $(WARNINGS) $(LIBRARY_FLAGS)
LIBRARY_FLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
MOUNT_LIBS := $(shell pkg-config --libs $(LIBRARIES) 2>/dev/null) -lm -pthread
# The worker is copied to other machines, so it carries its libraries with it.
WORKER_LIBS := -l:libuv_a.a -l:libsodium.a -ldl -lm -pthread

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
WORKER_SOURCES := $(call sources,providers/worker)
FS_SOURCES := $(call sources,fs)
SHARED_SOURCES := $(filter-out $(WORKER_SOURCES),$(call sources,sched providers))
ARCHIVE := $(BUILD)/libpilotfs.a

.PHONY: all clean
all: $(BUILD)/pilotfs $(BUILD)/pilotfs-worker

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PROJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(ARCHIVE): $(call objects,$(SHARED_SOURCES))
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/pilotfs: $(call objects,$(FS_SOURCES)) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)

$(BUILD)/pilotfs-worker: $(call objects,$(WORKER_SOURCES)) $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(WORKER_LIBS)

# Each tests/unit/test_*.c is a program; the other files there are linked into all of them.
UNIT_MAINS := $(wildcard tests/unit/test_*.c)
UNIT_SUPPORT := $(filter-out $(UNIT_MAINS),$(wildcard tests/unit/*.c))

$(BUILD)/libunit.a: $(call objects,$(UNIT_SUPPORT))
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/test_%: $(BUILD)/obj/tests/unit/test_%.o $(BUILD)/libunit.a $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lcmocka $(MOUNT_LIBS)

clean:
	rm -rf $(BUILD)

.SECONDARY:
-include $(wildcard tests/*/rules.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
