# Builds for other systems than this one, each into a folder of $(BUILD), and runs tests there.
# These tests reach what differs between systems: libfuse, SQLite, libuv and the C library.
SYSTEM_TESTS ?= $(addprefix tests/integration/test_,mounting.py formats.py task_endings.py)
SYSTEM_CFLAGS ?= -O0
SYSTEM_BUILD = $(BUILD)/$(@:test-%=%)
SYSTEM_MAKE = tests/systems/$(@:test-%=%) env -u MAKEFLAGS make -s -j$(shell nproc) \
	BUILD=$(SYSTEM_BUILD) CFLAGS='$(SYSTEM_CFLAGS)'
SYSTEM_PYTEST = env PILOTFS_BUILD='$(abspath $(SYSTEM_BUILD))' \
	$(PYTHON) -m pytest $(PYTEST_FLAGS) $(SYSTEM_TESTS)

.PHONY: test-systems test-debian-13 test-glibc-2.28
test-systems: test-glibc-2.28 test-debian-13 ## build and run jobs on glibc 2.28 and on Debian 13

test-glibc-2.28:
	@$(NEED) $(TEST_PACKAGES)
	$(SYSTEM_MAKE) all $(SYSTEM_BUILD)/test_store_damage.run
	tests/isolate $(SYSTEM_PYTEST)

test-debian-13:
	@$(NEED) debootstrap iproute2
	$(SYSTEM_MAKE) all pack-dist
	tests/systems/debian-13 $(SYSTEM_PYTEST)
