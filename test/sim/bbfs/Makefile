$(call library,bbfs_rig,rig.c)

POWER_LOSS_SOURCES := check.c heir.c model.c power_loss_test.c round.c world.c
$(call unit_test,bbfs-power-loss,$(POWER_LOSS_SOURCES),bbfs_rig sim_medium bbfs util,,opt)
$(call unit_test,bbfs-power-loss-asan,$(POWER_LOSS_SOURCES),bbfs_rig sim_medium bbfs util)

$(call test_program,test/bbfs-bench,bench.c,bbfs util)
