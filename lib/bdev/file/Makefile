$(call library,bdev_file,*.c,-luring -lblkid)
$(call compile_with,bdev_file.c early.c,$$(SPDK_CFLAGS),$(SPDK_READY))
