$(call program,bin/bbfsck,*.c,bbfs util)
