$(call unit_test,cluster_sharing,fleet.c sharing_test.c,fairshare_rig fairshare util unit)
# A thousand schedulers are too slow under the sanitizers, which see the same code in the test above.
$(call unit_test,cluster_scale,fleet.c scale_test.c,fairshare_rig fairshare util unit,,opt)
