# `make test-vm` runs this folder's tests inside a guest. PYTEST_ARGS selects among them.
VM_KERNEL := $(CACHE_DIR)/guest-$(firstword $(shell cksum $(HERE)/kernel.sh))

$(VM_KERNEL)/.built: | $(call packages,vm)
	@mkdir -p $(CACHE_DIR)
	$(Q)flock $(@D).lock test/vm/kernel.sh $(@D)

.PHONY: test-vm
test-vm: all $(VM_KERNEL)/.built | $(call packages,test) $(call packages,vm)
	$(Q)test/vm/boot.sh $(VM_KERNEL) $(BUILD) $(PYTEST_ARGS)
