$(call library,fairshare_rig,rig.c)
$(call unit_test,fairshare_maxmin,maxmin_test.c,fairshare_rig fairshare util unit)
$(call unit_test,fairshare_threads,threads_test.c,fairshare util,,tsan)
$(call test_program,test/pick_bench,pick_bench.c,fairshare util)
