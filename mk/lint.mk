# `make lint` and its parts. clang-tidy leaves a stamp for each source, so it rereads only what changed.

tree = $(sort $(shell find lib app client test scripts -name '$1'))
C_SOURCES := $(call tree,*.c)
C_FILES := $(C_SOURCES) $(call tree,*.h) $(call tree,*.cc)
PYTHON_SOURCES := $(filter-out test/%,$(call tree,*.py))

LINT_VENV := $(CACHE_DIR)/lint-$(firstword $(shell cksum scripts/setup/lint-requirements.txt))
$(LINT_VENV)/.built: | $(call packages,lint)
	$(call say,PIP,$(@D))
	$(Q)$(PYTHON) -m venv --clear $(@D)
	$(Q)$(@D)/bin/pip install -q -r scripts/setup/lint-requirements.txt
	@touch $@

# How far the analyser follows each function. Its own default, 225000, takes several times as long.
ANALYZER_NODES ?= 30000

$(BUILD)/obj/tidy/%.o: % .clang-tidy | $(call packages,lint) $(call packages,build) $(call packages,test)
	$(call say,TIDY,$<)
	@mkdir -p $(@D)
	$(Q)clang-tidy --quiet $< -- $(BASE_CFLAGS) $(OWN_CFLAGS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES)
	@$(CC) $(BASE_CFLAGS) $(OWN_CFLAGS) -MM -MP -MT $@ -MF $(@:.o=.d) $<
	@touch $@

.PHONY: lint lint-format lint-tidy lint-python lint-shell lint-layers format
lint: lint-format lint-python lint-shell lint-layers lint-tidy

lint-format: | $(call packages,lint)
	$(Q)clang-format --dry-run --Werror $(C_FILES)

# ONLY=lib/bbfs limits clang-tidy, the layers and `make format` to one folder.
lint-tidy: $(call objects,tidy,$(filter $(ONLY)%,$(C_SOURCES)))

lint-python: $(LINT_VENV)/.built
	$(Q)$(LINT_VENV)/bin/ruff check -q .
	$(Q)$(LINT_VENV)/bin/ruff format -q --check .
	$(Q)$(LINT_VENV)/bin/mypy $(PYTHON_SOURCES)

lint-shell: | $(call packages,lint)
	$(Q)shellcheck .ci/run $(call tree,*.sh)

# With ONLY, it builds that folder's objects, and reads those of the others that happen to be built.
LAYERED_SOURCES := $(filter lib/% app/% client/%,$(C_SOURCES) $(call tree,*.S))
lint-layers: $(call objects,opt,$(filter $(ONLY)%,$(LAYERED_SOURCES)))
	$(Q)$(PYTHON) -B scripts/lint/layers.py --objects $(BUILD)/obj/opt --only '$(ONLY)' $(LAYERED_SOURCES)

format: $(LINT_VENV)/.built
	$(Q)$(if $(filter $(ONLY)%,$(C_FILES)),clang-format -i $(filter $(ONLY)%,$(C_FILES)))
	$(Q)$(LINT_VENV)/bin/ruff format -q $(or $(ONLY),.)
