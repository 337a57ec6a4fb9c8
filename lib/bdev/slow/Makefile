$(call library,bdev_slow,*.c)
$(call compile_with,bdev_slow.c,$$(SPDK_CFLAGS),$(SPDK_READY))
