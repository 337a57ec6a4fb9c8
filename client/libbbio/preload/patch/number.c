#include "number.h"

#include <string.h>
#include <sys/syscall.h>

#include "decode.h"

#define NUMBER_LIMIT 1024
#define SETUP_MAX_BYTES 48 /* the arguments are loaded within this distance */

#define OPCODE_MOVE_CONSTANT 0xb8 /* plus the register */
#define OPCODE_MOVE 0x89
#define REX 0x40
#define REX_R 0x04
#define REX_B 0x01
#define MODRM_REGISTERS 0xc0
#define MODRM_MIDDLE 0x38

static long
constant_at(const uint8_t *at)
{
	uint32_t number;

	memcpy(&number, at, sizeof(number));
	return number < NUMBER_LIMIT ? (long)number : -1;
}

long
number_loaded_just_before(const uint8_t *syscall)
{
	return syscall[-5] == OPCODE_MOVE_CONSTANT ? constant_at(syscall - 4) : -1;
}

/* Knows only the instructions that load arguments. */
static bool
keeps_rax(const uint8_t *at)
{
	static const uint8_t INTO_REGISTER[] = {0x8b, 0x8d, 0x63};
	static const uint8_t INTO_OPERAND[] = {0x89, 0x88, 0xc7, 0xc6, 0x31, 0x01, 0x09,
					       0x21, 0x29, 0x39, 0x81, 0x83, 0xc1};
	uint8_t rex = (at[0] & 0xf0) == REX ? *at++ : 0;
	uint8_t modrm = at[0] == 0x0f ? at[2] : at[1];
	bool is_cmov = at[0] == 0x0f && at[1] >> 4 == 4;
	bool is_setcc = at[0] == 0x0f && at[1] >> 4 == 9;
	bool is_not = at[0] == 0xf7 && (modrm & MODRM_MIDDLE) == 0x10;

	if ((at[0] & 0xf8) == OPCODE_MOVE_CONSTANT) {
		return at[0] != OPCODE_MOVE_CONSTANT || rex & REX_B;
	}
	if (is_cmov || memchr(INTO_REGISTER, at[0], sizeof(INTO_REGISTER))) {
		return modrm & MODRM_MIDDLE || rex & REX_R;
	}
	/* Without REX, an operation on a byte may be on %ah. */
	if (is_not || ((is_setcc || at[0] == 0x80) && rex) ||
	    memchr(INTO_OPERAND, at[0], sizeof(INTO_OPERAND))) {
		return (modrm & ~MODRM_MIDDLE) != MODRM_REGISTERS || rex & REX_B;
	}
	return false;
}

static bool
keeps_rax_until(const uint8_t *at, const uint8_t *syscall)
{
	struct instruction instruction;

	while (at < syscall && keeps_rax(at) && decode_instruction(at, &instruction)) {
		at += instruction.length;
	}
	return at == syscall;
}

/*
 * The compiler keeps the number in a register for a call in a loop. Only the usual such calls are believed.
 */
static long
number_in_register(unsigned number_register, const uint8_t *use, const uint8_t *function)
{
	for (const uint8_t *at = use - 5; at > function; at--) {
		long number =
			at[0] == (OPCODE_MOVE_CONSTANT | (number_register & 7)) ? constant_at(at + 1) : -1;

		if (number >= 0 && (at[-1] == (REX | REX_B)) == (number_register > 7)) {
			return number == SYS_futex || number == SYS_rt_sigprocmask || number == SYS_exit
				       ? number
				       : -1;
		}
	}
	return -1;
}

long
number_loaded_earlier(const uint8_t *syscall, const uint8_t *function)
{
	/* Unwinders know the return from a signal handler by these very bytes. */
	if (memcmp(syscall - 7, "\x48\xc7\xc0", 3) == 0) {
		return constant_at(syscall - 4);
	}
	for (const uint8_t *at = syscall - 2; at >= function && syscall - at <= SETUP_MAX_BYTES; at--) {
		if (at[0] == OPCODE_MOVE_CONSTANT && at[-1] != (REX | REX_B) && constant_at(at + 1) >= 0 &&
		    keeps_rax_until(at + 5, syscall)) {
			return constant_at(at + 1);
		}
		if (at[0] == OPCODE_MOVE && (at[1] & ~MODRM_MIDDLE) == MODRM_REGISTERS &&
		    (at[-1] & 0xf1) != (REX | REX_B) && keeps_rax_until(at + 2, syscall)) {
			return number_in_register((at[1] >> 3 & 7) + (at[-1] == (REX | REX_R) ? 8 : 0), at,
						  function);
		}
	}
	return -1;
}
