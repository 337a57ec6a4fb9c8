# Screens may touch no vector register (preload/hook/call.h), so their loops must not become calls to libc.
$(call compile_with,preload/hook/*.c,-mgeneral-regs-only -fno-builtin)

$(call library,preload,preload/*/*.c preload/*/*.S)

# Loading a shared ISA-L would be a sixth of what the preload costs a process at start.
PRELOAD_ISAL = $(wildcard $(SPDK_DIR)/lib/libisal.a)

# The core goes in whole, for programs that use bbio.h.
$(call shared_library,lib/libbbio.so,preload/load.c core/*.c,preload proto util, \
	-Wl$(comma)--as-needed -ldl $$(PRELOAD_ISAL) \
	-Wl$(comma)-z$(comma)initfirst -Wl$(comma)-z$(comma)nodelete -Wl$(comma)-Bsymbolic \
	-Wl$(comma)-soname$(comma)libbbio.so -Wl$(comma)--version-script=$(HERE)/libbbio.map)
$(BUILD)/lib/libbbio.so: | $(SPDK_READY)
