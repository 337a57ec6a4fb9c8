$(call test_program,test/plugin_tgt,plugin_tgt.c,bdev_fairshare fairshare util, \
	$$(call spdk_libs,spdk_event spdk_event_nvmf spdk_bdev_malloc spdk_sock_modules))
$(call compile_with,plugin_tgt.c,$$(SPDK_CFLAGS),$(SPDK_READY))

# SPDK's own RPC client, from its makers' Python package.
SPDK_RPC_VERSION := 26.1
SPDK_RPC_VENV := $(CACHE_DIR)/spdk-rpc-$(SPDK_RPC_VERSION)
$(SPDK_RPC_VENV)/.built: | $(call packages,test)
	$(call say,PIP,$(@D))
	$(Q)$(PYTHON) -m venv --clear $(@D)
	$(Q)$(@D)/bin/pip install -q spdk==$(SPDK_RPC_VERSION)
	@touch $@

TEST_PROGRAMS += $(BUILD)/test/spdk-rpc
$(BUILD)/test/spdk-rpc: $(SPDK_RPC_VENV)/.built
	@mkdir -p $(@D)
	$(Q)cp $(SPDK_RPC_VENV)/bin/spdk-rpc $@
