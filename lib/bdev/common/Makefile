$(call library,disk,*.c)
$(call compile_with,*.c,$$(SPDK_CFLAGS),$(SPDK_READY))
