$(call library,staging,*.c */*.c */*/*.c)
