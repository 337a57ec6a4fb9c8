$(call library,bbfs,*.c calls/*.c disk/*.c memory/*.c,-lsodium)
