$(call library,env,env.c fiber.c worker.c)
$(call library,env_posix,posix.c,-lsodium)
