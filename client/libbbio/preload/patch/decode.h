/* As much of the x86-64 encoding as it takes to walk a function and to move an instruction elsewhere. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LONGEST_INSTRUCTION 15

enum instruction_kind {
	INSTRUCTION_PLAIN,  /* does the same anywhere, once `relative_at` is adjusted */
	INSTRUCTION_BRANCH, /* a conditional jump */
	INSTRUCTION_JUMP,   /* any other transfer to `target` */
	INSTRUCTION_FIXED,  /* must stay where it is: indirect transfers, pushes, pops and traps */
};

struct instruction {
	enum instruction_kind kind;
	uint8_t length;
	uint8_t relative_at; /* where its 32-bit displacement from %rip is, or 0 */
	uint8_t condition;   /* of a branch */
	const uint8_t *target;
};

/* False if the bytes are no instruction that is known here. It reads at most 32 of them. */
bool decode_instruction(const uint8_t *code, struct instruction *instruction);
