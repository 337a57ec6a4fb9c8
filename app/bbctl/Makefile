# One file that Python runs as it is. The interpreter's -I keeps a user's PYTHONPATH out.
BBCTL_SOURCES := $(call sources,bbctl/*.py)
PRODUCTS += $(BUILD)/bin/bbctl

$(BUILD)/bin/bbctl: $(BBCTL_SOURCES) $(HERE)/Makefile mk/flags.mk | $(call packages,build)
	$(call say,ZIP,$@)
	@rm -rf $(BUILD)/obj/bbctl
	@mkdir -p $(@D) $(BUILD)/obj/bbctl/bbctl
	$(Q)cp $(BBCTL_SOURCES) $(BUILD)/obj/bbctl/bbctl
	$(Q)printf 'from bbctl.cli import main\n\nmain("%s")\n' $(VERSION) >$(BUILD)/obj/bbctl/__main__.py
	$(Q)$(PYTHON) -m zipapp $(BUILD)/obj/bbctl -o $@ -p "$$(command -v $(PYTHON)) -I"
	@chmod a+rx $@
