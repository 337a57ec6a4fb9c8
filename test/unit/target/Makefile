$(call compile_with,*.c,-Iapp/bbtarget -include legacy.h $$(SPDK_CFLAGS))
$(call unit_test,target,order_test.c zones_test.c,forward meta cluster bbfs util)
