$(call unit_test,bbfs,*.c,bbfs_rig bbfs util,-lz)
