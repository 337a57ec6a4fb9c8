# GIFT's linear program. Debian has lp_solve only as an archive; elsewhere this is usually -llpsolve55.
LPSOLVE_LIBS ?= -llpsolve55_pic -lcolamd -ldl

$(call library,fairshare,cluster/*.c control/*.c reactor/*.c rivals/*.c,$$(LPSOLVE_LIBS) -lm)
