$(call unit_test,backing,*.c,backing util)
