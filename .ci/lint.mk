# The checks that need no running program. Each C file has a stamp, so a second run is quick.
LINT_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev clang-format clang-tidy flake8 mypy shellcheck
# Apart from $(BUILD), where an object that was built with warnings would not be built again.
LINT_BUILD ?= $(BUILD)/lint
LINT_FOLDERS := .ci .dist docs examples fs include providers sched tests
PRODUCT_SOURCES := $(FS_SOURCES) $(SHARED_SOURCES) $(WORKER_SOURCES) $(STATIC_SOURCES) \
	$(HAND_OVER_SOURCE)

# scripts PATTERN: the files whose first line matches.
scripts = $(shell find $(LINT_FOLDERS) -type f -not -path 'tests/fuzz/seeds/*' -not -name '*.pyc' \
	-exec awk 'FNR == 1 && /$(1)/ { print FILENAME } { nextfile }' {} +)

.PHONY: lint lint-format lint-warnings lint-tidy lint-python lint-shell lint-layers
lint: ## check format, warnings, clang-tidy, flake8, mypy, ShellCheck, and the order of the modules
	@$(NEED) $(LINT_PACKAGES)
	@+$(REMAKE) -s -k BUILD=$(LINT_BUILD) CFLAGS='$(CFLAGS) -Werror' \
	    lint-format lint-layers lint-python lint-shell lint-warnings lint-tidy
	@echo 'lint: clean'

lint-format:
	clang-format --dry-run -Werror $(shell find $(LINT_FOLDERS) -name '*.[ch]')

# A peer's driver needs that scheduler's headers.
lint-warnings: $(call objects,$(PRODUCT_SOURCES) \
	$(filter-out tests/bench/peer_%,$(call sources,tests)))

lint-tidy: $(patsubst %.c,$(BUILD)/obj/%.tidy,$(PRODUCT_SOURCES))

# The object stands for the headers that the source includes.
$(BUILD)/obj/%.tidy: %.c $(BUILD)/obj/%.o .clang-tidy
	clang-tidy --quiet $< -- $(PROJECT_FLAGS) -fno-caret-diagnostics
	touch $@

PYTHON_FILES = $(sort $(shell find $(LINT_FOLDERS) -name '*.py') $(call scripts,^.!.*python))

lint-python:
	flake8 $(PYTHON_FILES)
	mypy --strict --no-error-summary --scripts-are-modules --cache-dir=$(BUILD)/mypy \
	    $(filter-out tests/%,$(PYTHON_FILES))

lint-shell:
	shellcheck -x $(call scripts,^(.!.*[ \/](ba)?sh( |$$)|. shellcheck shell=))

lint-layers: $(call objects,$(PRODUCT_SOURCES))
	.ci/check-layers $(BUILD)/obj
