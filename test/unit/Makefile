$(call library,unit,unit.c,-lcunit -lm)
