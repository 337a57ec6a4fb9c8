$(call unit_test,bbfs,*.c,bbfs_rig sim_medium bbfs util,-lz)
