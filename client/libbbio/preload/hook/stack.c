#include "stack.h"

#include <cpuid.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define SPARE_STACKS 64
#define XSAVE_BYTES 2688 /* as far as AVX-512 */

/* Only the pages that are used take memory. */
struct private_stack {
	char guard[PAGE_BYTES];
	char frames[512 * BB_KIB - XSAVE_BYTES];
	char vector_registers[XSAVE_BYTES];
	char scratch[CALL_SCRATCH_BYTES];
};

/* In switch.S. The stack grows down from `vector_registers`. */
long stack_switch(struct call *call, call_fn *function, void *vector_registers, bool has_xsave);

static struct private_stack *_Atomic spares[SPARE_STACKS];

struct private_stack *
stack_take(void)
{
	long address;

	for (size_t i = 0; i < SPARE_STACKS; i++) {
		struct private_stack *stack = spares[i] ? atomic_exchange(&spares[i], NULL) : NULL;

		if (stack) {
			return stack;
		}
	}
	address = raw(SYS_mmap, NULL, sizeof(struct private_stack), PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
	if (address < 0) {
		return NULL;
	}
	raw(SYS_mprotect, address, PAGE_BYTES, PROT_NONE);
	return (struct private_stack *)address;
}

void
stack_give_back(struct private_stack *stack)
{
	for (size_t i = 0; i < SPARE_STACKS; i++) {
		struct private_stack *none = NULL;

		if (!spares[i] && atomic_compare_exchange_strong(&spares[i], &none, stack)) {
			return;
		}
	}
	raw(SYS_munmap, stack, sizeof(*stack));
}

/* Asked once and late, because CPUID is slow in a virtual machine. */
static bool
has_xsave(void)
{
	static _Atomic unsigned features;
	unsigned eax, ebx, ecx, edx;

	if (!features) {
		__cpuid(1, eax, ebx, ecx, edx);
		features = ecx | 1;
	}
	return features & bit_OSXSAVE;
}

long
stack_run(struct private_stack *stack, call_fn *function, struct call *call)
{
	call->scratch = stack->scratch;
	return stack_switch(call, function, stack->vector_registers, has_xsave());
}
