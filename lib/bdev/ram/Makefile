$(call library,bdev_ram,*.c)
$(call compile_with,*.c,$$(SPDK_CFLAGS),$(SPDK_READY))
