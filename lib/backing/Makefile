$(call library,backing,*.c,-luring)
