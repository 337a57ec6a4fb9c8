$(call library,bdev_fairshare,*.c)
$(call compile_with,*.c,$$(SPDK_CFLAGS),$(SPDK_READY))
