$(call compile_with,*.c,-Iapp/bbtarget -include legacy.h $$(SPDK_CFLAGS))
$(call unit_test,target,*.c,forward meta cluster env bbfs util)
