# `make test` runs the unit tests, then the end-to-end tests, E2E_WORKERS files at a time.
# PYTEST_ARGS selects among the latter, which then run one by one, as in `make e2e PYTEST_ARGS='-k rename'`.

# The tests mostly wait, so more workers than cores pay. A file stays on one worker, with its module's fixtures.
E2E_WORKERS ?= 4

.PHONY: test test-programs unit e2e
test: test-programs $(UNIT_TESTS:%=$(BUILD)/test/unit/%)
	@$(MAKE) unit
	@$(MAKE) e2e

test-programs: all $(TEST_PROGRAMS) | $(call packages,test)

unit: $(UNIT_TESTS:%=unit-%)
MAKEFLAGS += $(if $(filter unit,$(MAKECMDGOALS)),--output-sync=target)

unit-%: $(BUILD)/test/unit/%
	$(Q)$<

e2e: test-programs
	$(Q)BB_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest $(or $(PYTEST_ARGS),-n $(E2E_WORKERS) --dist loadfile)
