$(call unit_test,fairshare,*_test.c,fairshare_rig fairshare util unit)
