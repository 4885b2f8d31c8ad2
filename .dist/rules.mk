# What is handed to users: a tarball that needs no root and no libraries, and a Debian package.
DIST_NAME := pilotfs-$(VERSION)-linux-$(shell uname -m)
DIST_TREE := $(BUILD)/dist/$(DIST_NAME)
DEB_TREE := $(BUILD)/deb/debian/pilotfs
STATIC_LICENCES := libc6 libfuse3-3 libuv1 libinih1 libsqlite3-0 libsodium23 libjansson4 libexpat1 \
	libprotobuf-c1 libxxhash0 libcsv3

$(BUILD)/static/pilotfs: $(call objects,$(STATIC_SOURCES)) $(MOUNT_INPUTS)
	$(call link-static,$(LIBRARIES) libcsv,-s)

$(BUILD)/static/pilotfs-worker: $(call objects,$(STATIC_SOURCES)) $(WORKER_INPUTS)
	$(call link-static,$(WORKER_LIBRARIES),-s)

.PHONY: dist deb pack-dist pack-deb
dist: ## build a tarball of static programs
	@$(NEED) $(BUILD_PACKAGES)
	@+$(REMAKE) -s pack-dist

deb: ## build a Debian package
	@$(NEED) $(BUILD_PACKAGES) dpkg-dev
	@+$(REMAKE) -s pack-deb

pack-dist: $(BUILD)/static/pilotfs $(BUILD)/static/pilotfs-worker
	rm -rf $(DIST_TREE)
	$(call install-into,$(DIST_TREE),$^)
	for notice in $(wildcard $(STATIC_LICENCES:%=/usr/share/doc/%/copyright)); do \
	    install -D -m 644 $$notice \
	        $(DIST_TREE)/share/doc/pilotfs/licences/$$(basename $$(dirname $$notice)); \
	done
	tar -C $(BUILD)/dist --owner=0 --group=0 --sort=name -czf $(BUILD)/$(DIST_NAME).tar.gz $(DIST_NAME)
	@echo 'Built $(BUILD)/$(DIST_NAME).tar.gz'

pack-deb: $(PROGRAMS)
	rm -rf $(BUILD)/deb
	$(call install-into,$(DEB_TREE)/usr,$^)
	.dist/make-deb $(VERSION) $(BUILD)
