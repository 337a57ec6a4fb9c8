$(call library,bbfs_rig,rig.c)
