$(call test_program,test/posix/static_copy,static_copy.c,,-static)
$(call test_program,test/posix/differential,differential/*.c,util)

# The target and the client as LIBFABRIC_DIR=/usr builds them. Only lib/fabric has to be compiled again.
SYSTEM_BUILD := $(BUILD)/test/posix/system-libfabric
TEST_PROGRAMS += $(SYSTEM_BUILD)/bin/bbtarget
$(SYSTEM_BUILD)/bin/bbtarget: $(addprefix $(BUILD)/,bin/bbtarget lib/libbbio-fabric.so lib/libbbio.so \
		lib/fio-bbio.so tools/fio) | $(call packages,test)
	@rm -rf $(SYSTEM_BUILD)
	@mkdir -p $(SYSTEM_BUILD)/obj/opt $(SYSTEM_BUILD)/lib
	@cp -a $(BUILD)/obj/opt/app $(BUILD)/obj/opt/lib $(SYSTEM_BUILD)/obj/opt
	@cp -a $(BUILD)/setup $(BUILD)/tools $(SYSTEM_BUILD)
	@cp $(BUILD)/lib/libbbio.so $(BUILD)/lib/fio-bbio.so $(SYSTEM_BUILD)/lib
	@rm -r $(SYSTEM_BUILD)/obj/opt/lib/fabric
	$(Q)$(MAKE) BUILD=$(SYSTEM_BUILD) LIBFABRIC_DIR=/usr $(SYSTEM_BUILD)/lib/libbbio-fabric.so $@
	@rm -r $(SYSTEM_BUILD)/obj

TEST_PROGRAMS += $(BUILD)/test/posix/go_copy
$(BUILD)/test/posix/go_copy: $(HERE)/go_copy.go | $(call packages,test)
	$(call say,GO,$@)
	$(Q)CGO_ENABLED=0 GOCACHE=$(abspath $(BUILD))/obj/go go build -o $@ $<
