# The worker is not in the archive, so a test of one of its parts names the files that it needs.
$(BUILD)/test_topology: $(call objects,providers/worker/topology.c providers/worker/step/support.c)
