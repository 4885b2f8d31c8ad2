# Static linking. The worker is copied to other machines, so it carries all that it can with it.
# SHARED_LIBC=1 leaves glibc out, for nodes that look up host names by NIS or LDAP alone.
WORKER_LIBRARIES := libuv libsodium libprotobuf-c
STATIC_SOURCES := .dist/static_lookup.c
HAND_OVER_SOURCE := .dist/hand_over.c
SYSTEM_LIBS := -ldl -lm -pthread
ifneq ($(findstring -fsanitize,$(CFLAGS)),)
SHARED_LIBC := 1
endif

# archive LIBRARY: its path, or nothing. libuv's is libuv_a.a before 1.45, if CMake built it.
# The compiler is asked, since it may be for another architecture; it searches -B but not -L.
archive = $(firstword $(filter /%,$(foreach name,$(1:lib%=%) $(1:lib%=%)_a, \
	$(shell $(CC) $(patsubst -L%,-B%,$(filter -L%,$(LDFLAGS) $(MOUNT_LIBS))) \
	    -print-file-name=lib$(name).a))))

# carry LIBRARIES: how to link them, from their archives where there are any.
carry = $(foreach each,$(1),$(or $(call archive,$(each)),$(shell pkg-config --libs $(each))))

# lacking LIBRARIES: what a static program of them needs and this system does not have. Before
# 2.34, a static glibc loads the machine's own modules for every name, and may crash on them.
GLIBC_MINOR = $(lastword $(shell echo __GLIBC_MINOR__ | $(CC) -E -P -include features.h -))
lacking = $(strip $(foreach each,$(1) libc,$(if $(call archive,$(each)),,lib$(each:lib%=%).a)) \
	$(shell [ '$(GLIBC_MINOR)' -ge 34 ] || echo glibc-2.34))

# link-static LIBRARIES, FLAGS, INPUTS. glibc warns of each lookup function, which static_lookup.c makes safe.
define link-static
	$(if $(call lacking,$(1)),$(error a static $(@F) needs $(call lacking,$(1)); see docs/install.md))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -static $(2) -o $@ $(or $(3),$^) $(call carry,$(1)) $(SYSTEM_LIBS) \
	    2>$@.log || { cat $@.log >&2; exit 1; }
endef

link-shared = $(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(WORKER_INPUTS) \
	$(call carry,$(WORKER_LIBRARIES)) $(SYSTEM_LIBS)

WORKER_LACKS = $(if $(SHARED_LIBC),,$(call lacking,$(WORKER_LIBRARIES)))

$(BUILD)/pilotfs-worker: $(call objects,$(STATIC_SOURCES)) $(WORKER_INPUTS)
	$(if $(SHARED_LIBC)$(WORKER_LACKS),$(link-shared),$(call link-static,$(WORKER_LIBRARIES)))
	$(if $(WORKER_LACKS),@echo '$@ is not static: that needs $(WORKER_LACKS).' \
	    'Nodes need the libraries that ldd lists for it; see docs/install.md.' >&2)

# Commands start soonest if they are static, and tasks run them on nodes that may lack libraries.
COMMAND_INPUTS := $(call objects,$(STATIC_SOURCES) $(HAND_OVER_SOURCE)) $(MOUNT_INPUTS)

$(BUILD)/pilotfs: $(BUILD)/pilotfs-scheduler $(COMMAND_INPUTS)
	$(if $(SHARED_LIBC)$(call lacking,$(LIBRARIES) libcsv),install $< $@, \
	    $(call link-static,$(LIBRARIES) libcsv,-s,$(COMMAND_INPUTS)))
