# Filters may touch no vector register (preload/hook/call.h), so their loops must not become calls to libc.
$(call compile_with,preload/hook/*.c,-mgeneral-regs-only -fno-builtin)

$(call library,preload,preload/*/*.c preload/*/*.S)

# Loading a shared ISA-L would be a sixth of what the preload costs a process at start.
PRELOAD_ISAL = $(wildcard $(SPDK_DIR)/lib/libisal.a)

# The core goes in whole, for programs that use bbio.h.
$(call shared_library,lib/libbbio.so,preload/load.c core/*.c core/*/*.c,preload proto util, \
	-Wl$(comma)--as-needed -ldl $$(PRELOAD_ISAL) \
	-Wl$(comma)-z$(comma)initfirst -Wl$(comma)-z$(comma)nodelete -Wl$(comma)-Bsymbolic \
	-Wl$(comma)-soname$(comma)libbbio.so.0 -Wl$(comma)--version-script=$(HERE)/libbbio.map)
$(BUILD)/lib/libbbio.so: | $(SPDK_READY)
$(BUILD)/lib/libbbio.so: $(HERE)/libbbio.map | $(BUILD)/lib/libbbio.so.0

PRODUCTS += $(BUILD)/lib/libbbio.so.0
$(BUILD)/lib/libbbio.so.0:
	@mkdir -p $(@D)
	$(Q)ln -sf libbbio.so $@

# The loader never looks again in a directory that it once found missing. So the auditor's own C library is found by
# a run path of the old kind, which comes before LD_LIBRARY_PATH and its directories on the mount.
LIBC_DIR = $(dir $(realpath $(shell $(CC) -print-file-name=libc.so.6)))
$(call shared_library,lib/libbbio-audit.so,preload/audit.c,preload bbio_core proto util, \
	-Wl$(comma)--as-needed -ldl $$(PRELOAD_ISAL) -Wl$(comma)--exclude-libs$(comma)ALL \
	-Wl$(comma)--disable-new-dtags -Wl$(comma)-rpath$(comma)$$(LIBC_DIR))
$(BUILD)/lib/libbbio-audit.so: | $(SPDK_READY)
