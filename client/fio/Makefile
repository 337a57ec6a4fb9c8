# fio closes the library once for each job, even while others run, so it is never unloaded. Its copy of the
# client stays private, in case fio itself runs under the preload.
FIO_ENGINE_LDFLAGS := -Wl,-z,nodelete -Wl,--exclude-libs,ALL

$(call shared_library,lib/fio-bbio.so,*.c,bbio_core proto util,$$(FIO_ENGINE_LDFLAGS))
$(call compile_with,*.c,-isystem $(FIO_DIR) -include $(FIO_DIR)/config-host.h,$(FIO_READY))
