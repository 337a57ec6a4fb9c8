# `make test` runs the unit tests and the simulator, then the end-to-end tests, E2E_WORKERS files at a time.
# It then runs a part of those again on a target that is built with ASan and UBSan, and a part with four reactors.
# PYTEST_ARGS selects other tests for any of the three, which then run one by one: `make e2e PYTEST_ARGS='-k rename'`.

# The tests mostly wait, so more workers than cores pay. A file stays on one worker, with its module's fixtures.
E2E_WORKERS ?= 4

# Each part takes about 3 minutes on two cores. The longest files come first.
E2E_ASAN := spread/test_drain.py preload/test_restarts.py staging/test_cache.py cluster/test_members.py \
	forward/test_io_node.py staging/test_staging.py preload/test_cluster_stripes.py preload/test_cluster_names.py \
	nvmf/test_export.py target/test_protocol.py preload/test_lost_locks.py target/test_api.py \
	staging/test_cluster_staging.py target/test_peers.py target/test_relay.py
E2E_REACTORS := $(addprefix spread/test_drain.py::test_,a_target_is_emptied_under_load_and_open_files_go_on \
		two_targets_are_emptied_at_once) \
	preload/test_restarts.py staging/test_cache.py forward/test_io_node.py spread/test_outages.py \
	$(addprefix preload/test_cluster_stripes.py::test_,writers_of_separate_ranges_and_appenders_lose_nothing \
		a_reader_never_sees_zeros_in_a_file_that_grows_and_is_cut) \
	staging/test_cluster_staging.py

# $(call pytest,FILES UNDER test/e2e)
pytest = BB_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest \
	$(or $(PYTEST_ARGS),-n $(E2E_WORKERS) --dist loadfile $(addprefix test/e2e/,$1))

.PHONY: test test-programs unit e2e e2e-asan e2e-reactors
test: test-programs $(BUILD)/test/asan/bin/bbtarget $(UNIT_TESTS:%=$(BUILD)/test/unit/%)
	@$(MAKE) unit
	@$(MAKE) sim
	@$(MAKE) e2e
	@$(MAKE) e2e-asan
	@$(MAKE) e2e-reactors

test-programs: all $(TEST_PROGRAMS) | $(call packages,test)

unit: $(UNIT_TESTS:%=unit-%)
MAKEFLAGS += $(if $(filter unit,$(MAKECMDGOALS)),--output-sync=target)

unit-%: $(BUILD)/test/unit/%
	$(Q)$<

# test/e2e/harness starts the sanitized target too.
e2e: test-programs $(BUILD)/test/asan/bin/bbtarget
	$(Q)$(call pytest)

e2e-asan: test-programs $(BUILD)/test/asan/bin/bbtarget
	$(Q)BB_SANITIZED=1 $(call pytest,$(E2E_ASAN))

e2e-reactors: test-programs
	$(Q)BB_TEST_REACTORS=4 $(call pytest,$(E2E_REACTORS))
