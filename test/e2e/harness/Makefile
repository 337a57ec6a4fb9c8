$(call sanitized,misbehave,misbehave.c)
TEST_PROGRAMS += $(BUILD)/test/asan/misbehave
