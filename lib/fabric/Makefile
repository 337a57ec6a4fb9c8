$(call compile_with,*.c rdm/*.c,$$(LIBFABRIC_CFLAGS),| $(LIBFABRIC_READY))
$(call library,fabric,conn.c domain.c listener.c msg.c open.c provider.c region.c rdm/*.c,$$(LIBFABRIC_LIBS))

# The client's private copy, which exports one table and shares no symbol with a program's own libfabric.
$(call shared_library,lib/libbbio-fabric.so,private.c,fabric util, \
	-Wl$(comma)--version-script=$(HERE)/private.map -Wl$(comma)--wrap=getenv)
