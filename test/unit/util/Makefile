$(call unit_test,util,*.c,util)
