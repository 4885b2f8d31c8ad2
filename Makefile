# Builds the programs into $(BUILD). `make help` lists the other targets.
VERSION := 0.1.0
PREFIX ?= /usr/local
# Of the shells, only bash expands the ~ in `make PREFIX=~/.local`.
override PREFIX := $(PREFIX:~/%=$(HOME)/%)

ifdef SANITIZE
BUILD ?= build/asan
CFLAGS ?= -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
endif
BUILD ?= build
CFLAGS ?= -O2 -g

# Targets that install packages then build in a second make, which finds what they installed.
NEED := .dist/need-packages
REMAKE = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
BUILD_PACKAGES := gcc libc6-dev pkg-config fuse3 libfuse3-dev libuv1-dev libinih-dev \
	libsqlite3-dev libsodium-dev libjansson-dev libexpat1-dev libxxhash-dev uthash-dev libbsd-dev libprotobuf-c-dev protobuf-c-compiler \
	libcsv-dev

# As pkg-config names them, each with its oldest release.
LEAST := fuse3:3.3 libuv:1.41 inih sqlite3:3.26 libsodium:1.0.16 jansson:2.11 expat \
	libprotobuf-c:1.3 libxxhash
LIBRARIES := $(foreach each,$(LEAST),$(firstword $(subst :, ,$(each))))
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wno-unused-parameter
PROJECT_FLAGS = -std=gnu11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DFUSE_USE_VERSION=35 \
	-DPILOTFS_VERSION='"$(VERSION)"' -Iinclude -I. -I$(GENERATED) -pthread $(WARNINGS) $(LIBRARY_FLAGS)
LIBRARY_FLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
MOUNT_LIBS := $(shell pkg-config --libs $(LIBRARIES) 2>/dev/null) -lcsv -lm -pthread

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
WORKER_SOURCES := $(call sources,providers/worker)
FS_SOURCES := $(call sources,fs)
SHARED_SOURCES := $(filter-out $(WORKER_SOURCES),$(call sources,sched providers))
GENERATED := $(BUILD)/generated
SCHEMA := $(patsubst include/%.proto,$(GENERATED)/%,$(wildcard include/schema/*.proto))
SHARED_OBJECTS := $(call objects,$(SHARED_SOURCES)) $(SCHEMA:=.o) $(SCHEMA:=.pb-c.o)
ARCHIVE := $(BUILD)/libpilotfs.a
PROGRAMS := $(BUILD)/pilotfs $(BUILD)/pilotfs-worker $(BUILD)/pilotfs-scheduler

# Not through the archive, where two functions of one name would go unnoticed.
MOUNT_INPUTS := $(call objects,$(FS_SOURCES)) $(SHARED_OBJECTS)
WORKER_INPUTS := $(call objects,$(WORKER_SOURCES)) $(ARCHIVE)

.PHONY: all worker libraries demo install uninstall clean help
all: $(PROGRAMS) ## build the programs
worker: $(BUILD)/pilotfs-worker ## build only the worker, as for nodes of another architecture

libraries:
	@.dist/check-system '$(LEAST)' $(CC) $(LIBRARY_FLAGS) $(CPPFLAGS)

COMPILE = $(CC) $(PROJECT_FLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/%.o: %.c | $(SCHEMA:=.h)
	@mkdir -p $(@D)
	$(COMPILE)

# The newest Expat deprecates two functions for ones that no other release has.
$(BUILD)/obj/sched/spec/swift.o: WARNINGS += -Wno-deprecated-declarations

$(GENERATED)/%.o: $(GENERATED)/%.c | $(SCHEMA:=.h)
	$(COMPILE) -Wno-sign-compare

$(GENERATED)/%.h $(GENERATED)/%.c $(GENERATED)/%.pb-c.c: include/%.proto include/schema/bind.awk | libraries
	@mkdir -p $(@D)
	protoc-c -Iinclude --c_out=$(GENERATED) $<
	awk -v part=h -f include/schema/bind.awk $< >$(GENERATED)/$*.h
	awk -v part=c -f include/schema/bind.awk $< >$(GENERATED)/$*.c

$(ARCHIVE): $(SHARED_OBJECTS)
	@rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/pilotfs-scheduler: $(MOUNT_INPUTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(MOUNT_LIBS)

demo: ## mount in a temporary folder, run a few jobs, and unmount
	@$(NEED) $(BUILD_PACKAGES)
	@echo 'Building into $(BUILD)/'
	@+$(REMAKE) -s all
	@PATH='$(abspath $(BUILD))':"$$PATH" examples/demo

# install-into FOLDER, PROGRAMS
define install-into
	install -D -m 755 -t '$(1)/bin' $(2)
	install -D -m 644 -t '$(1)/share/man/man1' docs/man/*.1
	install -D -m 644 docs/completion.bash '$(1)/share/bash-completion/completions/pilotfs'
	install -D -m 644 -t '$(1)/share/doc/pilotfs' README.md
	install -D -m 644 -t '$(1)/share/doc/pilotfs/docs' docs/*.md
	cp -R examples '$(1)/share/doc/pilotfs/'
	chmod -R u=rwX,go=rX '$(1)/share/doc/pilotfs'
endef

install: $(PROGRAMS) ## install under DESTDIR and PREFIX (/usr/local)
	$(call install-into,$(DESTDIR)$(PREFIX),$^)

uninstall: ## remove what install put there
	cd '$(DESTDIR)$(PREFIX)' && rm -rf $(addprefix bin/,$(notdir $(PROGRAMS))) share/doc/pilotfs \
	    share/bash-completion/completions/pilotfs \
	    $(patsubst docs/man/%,share/man/man1/%,$(wildcard docs/man/*.1))

clean: ## remove all that was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' $(filter-out %.d,$(MAKEFILE_LIST)) | \
	    awk -F '|' '{ printf "%-15s%s\n", $$1, $$2 }'

.SECONDARY:
.DELETE_ON_ERROR:
include .dist/static.mk .dist/rules.mk tests/rules.mk .ci/lint.mk
-include $(shell find $(BUILD)/obj $(GENERATED) -name '*.d' 2>/dev/null)
