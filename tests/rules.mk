# The tests. A folder's own rules.mk may add to TEST_PROGRAMS, which `make test` builds and runs
# with no arguments, and to TEST_TOOLS, which it only builds.
TEST_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev python3-pytest python3-pytest-timeout \
	python3-pytest-xdist python3-hypothesis git iproute2 procps rsync vim perl man-db \
	chromium fonts-dejavu-core
CLUSTER_PACKAGES := slurmctld slurmd slurm-client munge openssh-server openssh-client \
	gridengine-master gridengine-exec gridengine-client mpich libmpich-dev \
	slurmdbd mariadb-server-core mariadb-client-core snakemake r-cran-batchtools

# Debian's pytest belongs to this Python, which need not be the first on PATH.
PYTHON ?= /usr/bin/python3
PYTEST_FLAGS ?= -n 3
PYTEST = PILOTFS_BUILD='$(abspath $(BUILD))' tests/isolate $(PYTHON) -m pytest \
	$(if $(SANITIZE),-m 'not heavy')

# Each tests/unit/test_*.c is a program; the other files there are linked into all of them.
UNIT_MAINS := $(wildcard tests/unit/test_*.c)
UNIT_SUPPORT := $(filter-out $(UNIT_MAINS),$(wildcard tests/unit/*.c))
TEST_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/%,$(UNIT_MAINS))
TEST_TOOLS :=

$(BUILD)/libunit.a: $(call objects,$(UNIT_SUPPORT))
	@mkdir -p $(@D) && rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/test_%: $(BUILD)/obj/tests/unit/test_%.o $(BUILD)/libunit.a $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) -lcmocka $(MOUNT_LIBS)

include $(wildcard tests/*/rules.mk)

.PHONY: test-packages test test-unit test-clusters test-install test-inputs
test-inputs: $(PROGRAMS) $(TEST_PROGRAMS) $(TEST_TOOLS)

# For .ci/run, whose steps run side by side and so cannot each call apt.
test-packages:
	@$(NEED) $(LINT_PACKAGES) $(TEST_PACKAGES) $(CLUSTER_PACKAGES) $(FUZZ_PACKAGES) dpkg-dev

test: ## run the unit tests, and the integration tests on real mounts; SANITIZE=1 adds ASan and UBSan
	@$(NEED) $(TEST_PACKAGES)
	@echo 'Building into $(BUILD)/'
	@+$(REMAKE) -s test-inputs
	@+$(REMAKE) -s test-unit
	$(PYTEST) $(PYTEST_FLAGS) tests/integration

test-unit: $(TEST_PROGRAMS:%=%.run) ## run only the tests that are written in C

$(BUILD)/%.run: $(BUILD)/%
	@tests/isolate $< >$<.log 2>&1 || { cat $<.log; exit 1; }
	@echo "$(<F): $$(sed -n '$${s/^\[  PASSED  \] \([0-9]*\).*/\1 passed/;p}' $<.log)"

# These tests mostly wait, and each process starts servers of its own.
CLUSTER_PYTEST_FLAGS ?= -n 4 --dist loadgroup

test-clusters: ## run the tests on a private Slurm, Grid Engine and sshd
	@echo 'The tests start their own servers. Debian also enables those of any server package that'
	@echo 'is installed now, so use a container or a spare machine if that matters.'
	@$(NEED) $(TEST_PACKAGES) $(CLUSTER_PACKAGES)
	@echo 'Building into $(BUILD)/'
	@+$(REMAKE) -s all $(TEST_TOOLS) $(TOOLS_FOLDER)/installed
	$(PYTEST) $(CLUSTER_PYTEST_FLAGS) tests/clusters

test-install: ## clone, then test demo, install, dist and deb as an unprivileged user
	@$(NEED) $(TEST_PACKAGES) dpkg-dev
	$(PYTEST) tests/install
