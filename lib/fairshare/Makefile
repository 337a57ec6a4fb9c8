$(call library,fairshare,control/*.c reactor/*.c,-lm)
