# An ordinary Makefile, but for SHELL: each line of a recipe becomes a job in $(MOUNT).
SHELL = pilotfs run $(MOUNT) -- sh

PARTS := 1.count 2.count 3.count 4.count

total.txt: $(PARTS)
	awk '{ sum += $$1 } END { print sum, "primes up to 40000" }' $^ | tee $@

%.count:
	seq $$(($* * 10000 - 9999)) $$(($* * 10000)) | factor | awk 'NF == 2' | wc -l > $@
