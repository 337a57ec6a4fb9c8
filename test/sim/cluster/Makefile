# The cluster's simulator: see doc/simulator.md.

# The client core and the target have internal names in common, so the core is linked into one object first, in which
# only bbio.h's stay global. machine/syscalls.c stands in for its sys.c.
SIM_CLIENT_SOURCES := $(filter-out %/sys.c,$(call sources,../../../client/libbbio/core/*.c ../../../client/libbbio/core/*/*.c))
define sim_client_rule
$(call archives,$1,sim_client): $(BUILD)/obj/$1/sim_client.o
$(BUILD)/obj/$1/sim_client.o: $(call objects,$1,$(SIM_CLIENT_SOURCES))
	$(Q)$$(LD) -r -o $$@ $$^
	$(Q)objcopy --wildcard --keep-global-symbol='bbio_*' $$@
endef
$(foreach flavour,opt asan,$(eval $(call sim_client_rule,$(flavour))))

SIM_LIBRARIES := sim_client sim_medium target forward admin staging namespace cache repair meta data cluster rpc store pump env \
	backing bbfs fairshare cluster_file proto util
SIM_LDFLAGS := -Wl,--wrap=bbfs_recall
$(call test_program,test/cluster-sim,*.c */*.c,$(SIM_LIBRARIES),$(SIM_LDFLAGS))
$(eval $(call link_rule,test/cluster-sim-asan,*.c */*.c,$(SIM_LIBRARIES),$(SIM_LDFLAGS),asan))

SIM_SEEDS ?= 20000
SIM_REPLAYED_SEEDS := 1 2 3 4 5 6 7 8

.PHONY: sim test-sim

# A part of `make test`. Each replay is a new process, with its memory at other addresses.
sim: $(BUILD)/test/cluster-sim-asan
	$(Q)$< --seeds 200
	$(Q)for seed in $(SIM_REPLAYED_SEEDS); do \
		first=$$($< --replay $$seed --trace packets --hash) && \
		again=$$($< --replay $$seed --trace packets --hash) && [ "$$first" = "$$again" ] || \
		{ printf 'seed %s does not replay exactly:\n%s\n%s\n' $$seed "$$first" "$$again"; exit 1; }; \
	done
	$(Q)$< --without flushes --seeds 2000
	$(Q)$< --without resend-check --seeds 2000

test-sim: $(BUILD)/test/cluster-sim
	$(Q)$< --seeds $(SIM_SEEDS) --all-known
