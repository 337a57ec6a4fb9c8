# `make test` runs the unit tests, then the end-to-end tests, one thing at a time.
# PYTEST_ARGS selects among the latter, as in `make e2e PYTEST_ARGS='-k rename'`.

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
	$(Q)BB_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest $(PYTEST_ARGS)
