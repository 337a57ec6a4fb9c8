$(call library,rpc,*.c */*.c,-lsodium)
