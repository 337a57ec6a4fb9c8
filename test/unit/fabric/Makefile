$(call compile_with,*.c,$$(LIBFABRIC_CFLAGS),| $(LIBFABRIC_READY))
$(call unit_test,fabric,*.c,fabric util,-Wl$(comma)--wrap=fi_getinfo -Wl$(comma)--wrap=fi_fabric)
