$(call library,forward,*.c */*.c */*/*.c)
