$(call program,bin/bbrun,*.c,bbio_core proto util,-Wl$$(comma)--gc-sections)
