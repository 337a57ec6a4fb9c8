$(call library,bbio_cli,*.c)
