# One function for each kind of thing that a leaf Makefile can list. SOURCES are wildcards relative to the
# leaf's folder, LIBRARIES are names given to `library`, users first. Write $$ in FLAGS for what must expand late.

comma := ,
sources = $(sort $(wildcard $(addprefix $(HERE)/,$1)))
objects = $(patsubst %,$(BUILD)/obj/$1/%.o,$2)
archives = $(patsubst %,$(BUILD)/obj/$1/lib%.a,$2)

# $(call include_leaf,MAKEFILE): also notes its products in PRODUCTS_OF_ and its top folder's name.
define include_leaf
HERE := $(patsubst %/Makefile,%,$1)
EARLIER_PRODUCTS := $$(PRODUCTS)
include $1
PRODUCTS_OF_$(firstword $(subst /, ,$1)) := $$(PRODUCTS_OF_$(firstword $(subst /, ,$1))) \
	$$(filter-out $$(EARLIER_PRODUCTS),$$(PRODUCTS))
endef

define compile_rule
$(BUILD)/obj/$1/%.o: % mk/flags.mk | $(call packages,build)
	$$(call say,CC,$$<)
	@mkdir -p $$(@D)
	$(Q)$$(CC) $$(BASE_CFLAGS) $$(FLAGS_$1) $$(OWN_CFLAGS) -MMD -MP -c -o $$@ $$<
endef
$(foreach flavour,$(FLAVOURS),$(eval $(call compile_rule,$(flavour))))

$(BUILD)/obj/%.a:
	@rm -f $@
	$(Q)$(AR) rcs $@ $^

# $(call compile_with,SOURCES,FLAGS[,PREREQUISITES]): more flags for these, for clang-tidy too.
compile_with = $(foreach flavour,$(FLAVOURS) tidy json, \
	$(eval $(call objects,$(flavour),$(call sources,$1)): private OWN_CFLAGS += $2) \
	$(eval $(call objects,$(flavour),$(call sources,$1)): $3))

# $(call library,NAME,SOURCES[,LINK FLAGS]): whatever links it gets the flags too.
library = $(eval LIBS_$1 = $3)$(foreach flavour,$(FLAVOURS), \
	$(eval $(call archives,$(flavour),$1): $(call objects,$(flavour),$(call sources,$2))))

# A bdev module registers itself from a constructor, which nothing names. In an SPDK application ($2) it goes in whole.
whole_if_module = $(if $(and $2,$(findstring /libbdev_,$1)),-Wl$(comma)--whole-archive $1 -Wl$(comma)--no-whole-archive,$1)

# $(call link_rule,PATH UNDER BUILD,SOURCES,LIBRARIES,LINK FLAGS,FLAVOUR)
define link_rule
$(BUILD)/$1: $(call objects,$5,$(call sources,$2)) $(call archives,$5,$3) $(HERE)/Makefile
	$$(call say,LINK,$$@)
	@mkdir -p $$(@D)
	$(Q)$$(CC) $$(FLAGS_$5) $$(LDFLAGS) -pthread -Wl,-z,noexecstack -o $$@ $$(filter %.o,$$^) \
		$$(foreach archive,$$(filter %.a,$$^),$$(call whole_if_module,$$(archive),$(findstring spdk_libs,$4))) \
		$4 $$(foreach name,$3,$$(LIBS_$$(name)))
endef

# $(call program,PATH UNDER BUILD,SOURCES,LIBRARIES[,LINK FLAGS])
program = $(eval PRODUCTS += $(BUILD)/$1)$(eval $(call link_rule,$1,$2,$3,$4,opt))$(call sanitized,$1,$2,$3,$4)

# $(call sanitized,PATH,SOURCES,LIBRARIES[,LINK FLAGS]): under ASan and UBSan, at $(BUILD)/test/asan/PATH, if asked for.
sanitized = $(eval $(call link_rule,test/asan/$1,$2,$3,$4 $(SANITIZER_LDFLAGS),asan))

# $(call shared_library,PATH UNDER BUILD,SOURCES,LIBRARIES[,LINK FLAGS])
SHARED_LDFLAGS := -shared -Wl,--gc-sections -Wl,-z,now
shared_library = $(call program,$1,$2,$3,$$(SHARED_LDFLAGS) $4)

# $(call data_files,FOLDER UNDER BUILD,FILES): copied as they are.
data_files = $(foreach file,$(call sources,$2),$(eval PRODUCTS += $(BUILD)/$1/$(notdir $(file))) \
	$(eval $(BUILD)/$1/$(notdir $(file)): $(file) ; $(Q)install -D -m 644 $$< $$@))

# $(call test_program,PATH UNDER BUILD,SOURCES,LIBRARIES[,LINK FLAGS]): built for the tests, which run it.
test_program = $(eval TEST_PROGRAMS += $(BUILD)/$1)$(eval $(call link_rule,$1,$2,$3,$4,opt))

# $(call unit_test,NAME,SOURCES,LIBRARIES[,LINK FLAGS[,FLAVOUR]]): a CUnit program, under ASan and UBSan
# unless FLAVOUR is tsan. `make unit-NAME` runs it alone.
unit_test = $(eval UNIT_TESTS += $1)$(eval $(call link_rule,test/unit/$1,$2,unit $3,$4,$(or $5,asan)))

# $(call python_program,PATH UNDER BUILD,MODULE,PACKAGE FOLDERS[,MORE FILES]): one file that Python runs as it is, by
# calling the module's main() with the version. Paths are from the top. The interpreter's -I keeps PYTHONPATH out.
# Python cannot cache what it compiles from an archive, so that is in it; another version falls back on the sources.
define zip_rule
PRODUCTS += $(BUILD)/$1
$(BUILD)/$1: $(wildcard $(addsuffix /*.py,$3)) $4 $(HERE)/Makefile mk/flags.mk mk/rules.mk | $(call packages,build)
	$$(call say,ZIP,$$@)
	@rm -rf $(BUILD)/obj/zip/$1
	@mkdir -p $$(@D) $(BUILD)/obj/zip/$1
	$(Q)for file in $$(filter %.py,$$^); do \
		install -D -m 644 $$$$file $(BUILD)/obj/zip/$1/$$$${file#*/*/} || exit; done
	$(Q)printf 'from $2 import main\n\nmain("$(VERSION)")\n' >$(BUILD)/obj/zip/$1/__main__.py
	$(Q)$(PYTHON) -m compileall -q -b --invalidation-mode unchecked-hash -s $(BUILD)/obj/zip/$1 $(BUILD)/obj/zip/$1
	$(Q)$(PYTHON) -m zipapp $(BUILD)/obj/zip/$1 -o $$@ -p "$$$$(command -v $(PYTHON)) -I"
	@chmod a+rx $$@
endef
python_program = $(eval $(call zip_rule,$1,$2,$3,$4))
