# Where the build goes, and the compiler's flags for each flavour of object.

VERSION := 0.2.0
BUILD ?= build
# Debian's own Python, which sees the modules that the build installs.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)

ifeq ($(MAKELEVEL)$(filter -j%,$(MAKEFLAGS)),0)
MAKEFLAGS += -j$(shell nproc)
endif
MAKEFLAGS += --no-print-directory

# V=1 shows the commands.
Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-6s %s\n' $1 $2)

CFLAGS ?= -O2 -g
BASE_CFLAGS := -std=gnu11 -D_GNU_SOURCE -DBB_VERSION='"$(VERSION)"' -Ilib -Iclient/libbbio -Itest \
	-Wall -Wextra -Werror -Wshadow -Wmissing-prototypes -Wstrict-prototypes -pthread

FLAVOURS := opt asan tsan
FLAGS_opt = $(CFLAGS) -fPIC -fvisibility=hidden -ffunction-sections
FLAGS_asan := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS_tsan := -O1 -g -fsanitize=thread
# As shared libraries, gcc's two runtimes each have their own settings, and UBSan's ignores log_path.
SANITIZER_LDFLAGS := -static-libasan -static-libubsan
