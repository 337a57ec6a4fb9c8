$(call test_program,test/bdev_check,bdev_check.c,bdev_file bdev_slow disk util,$$(call spdk_libs,spdk_event spdk_event_bdev))
$(call compile_with,bdev_check.c,$$(SPDK_CFLAGS),$(SPDK_READY))
