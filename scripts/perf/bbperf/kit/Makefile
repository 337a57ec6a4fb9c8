$(call python_program,bin/bbkit,bbperf.kit.start,$(HERE) app/bbforward/bbforward app/bbctl/bbctl, \
	scripts/perf/bbperf/__init__.py)

# Debian has all that scikit-posthocs needs, and not the package itself. bbkit looks for it in lib/bbkit.
POSTHOCS := scikit-posthocs==0.9.1
POSTHOCS_CACHE := $(CACHE_DIR)/$(subst ==,-,$(POSTHOCS))
KIT_LIBRARIES := $(BUILD)/lib/bbkit/scikit_posthocs/__init__.py
TEST_PROGRAMS += $(KIT_LIBRARIES)

$(POSTHOCS_CACHE)/.built: | $(call packages,kit)
	$(call say,PIP,$(@D))
	$(Q)$(PYTHON) -m pip install -q --root-user-action=ignore --no-deps --upgrade --target $(@D) $(POSTHOCS)
	@touch $@

$(KIT_LIBRARIES): $(POSTHOCS_CACHE)/.built | $(call packages,kit)
	@mkdir -p $(BUILD)/lib/bbkit
	$(Q)cp -r $(POSTHOCS_CACHE)/scikit_posthocs* $(BUILD)/lib/bbkit

.PHONY: kit
kit: all $(KIT_LIBRARIES)
	$(Q)exec $(BUILD)/bin/bbkit --output $(BUILD)/kit $(KIT_ARGS)
