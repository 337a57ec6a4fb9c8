$(call unit_test,target,*.c,forward meta cluster env bbfs util)
