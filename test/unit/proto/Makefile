$(call unit_test,proto,*.c,proto util)
