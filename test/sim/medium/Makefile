$(call library,sim_medium,medium.c)
