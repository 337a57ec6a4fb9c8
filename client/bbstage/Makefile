$(call program,bin/bbstage,*.c,bbio_cli bbio_core proto util,-Wl$$(comma)--gc-sections)
