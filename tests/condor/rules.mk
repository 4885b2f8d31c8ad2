# Debian 12 has no HTCondor, so these tests are built and run in a Debian 13 folder.
.PHONY: test-condor
test-condor: ## run the tests on a private HTCondor pool, in a Debian 13 folder
	@$(NEED) debootstrap debian-archive-keyring iproute2 python3
	@echo 'Building into $(BUILD)/debian-13/'
	@MAKEFLAGS= tests/systems/debian-13 \
	    make -s -j$(shell nproc) BUILD='$(BUILD)/debian-13' CFLAGS=-O0 all
	PILOTFS_BUILD='$(abspath $(BUILD))/debian-13' tests/systems/debian-13 --as-nobody \
	    python3 -B -m pytest $(PYTEST_FLAGS) tests/condor
