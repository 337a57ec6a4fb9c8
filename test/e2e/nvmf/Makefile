$(call test_program,test/plugin_tgt,plugin_tgt.c,bdev_fairshare fairshare util, \
	$$(call spdk_libs,spdk_event spdk_event_nvmf spdk_bdev_malloc spdk_sock_modules))
$(call compile_with,plugin_tgt.c,$$(SPDK_CFLAGS),$(SPDK_READY))
