SERVICES := $(CACHE_DIR)/services-1
TEST_PROGRAMS += $(BUILD)/test/services
$(BUILD)/test/services: | $(call packages,test)
	@mkdir -p $(@D) $(CACHE_DIR)
	@flock $(CACHE_DIR) scripts/setup/dependency.sh services $(SERVICES)
	$(Q)ln -sfn $(SERVICES) $@
