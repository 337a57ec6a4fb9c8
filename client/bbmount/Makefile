$(call program,bin/bbmount,*.c,bbio_cli bbio_core proto util,-Wl$$(comma)--gc-sections $$(shell pkg-config --libs fuse3))
$(call compile_with,*.c,$$(patsubst -I%,-isystem %,$$(shell pkg-config --cflags fuse3)))
