$(call library,cache,*.c */*.c */*/*.c)
