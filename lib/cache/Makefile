$(call library,cache,*.c */*.c)
