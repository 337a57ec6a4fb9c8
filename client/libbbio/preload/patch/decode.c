#include "decode.h"

#include <string.h>

/*
 * What follows each opcode, sixteen opcodes to a row:
 *   .  nothing        m  ModRM            b  imm8            z  imm16 or imm32    v  z, or imm64 with REX.W
 *   B  ModRM, imm8    Z  ModRM, z         o  an address      g  ModRM, and an immediate if it is TEST
 *   c  branch, rel8   C  branch, rel32    j  jump, rel8      J  jump, rel32       G  ModRM; may call or push
 *   f  fixed          1, 2, 3, 4  fixed, with so many bytes  F  fixed, ModRM
 *   p  a prefix       r  REX              e  a longer opcode x  unknown
 */
static const char ONE_BYTE[] = "mmmmbzxxmmmmbzxe"
			       "mmmmbzxxmmmmbzxx"
			       "mmmmbzpxmmmmbzpx"
			       "mmmmbzpxmmmmbzpx"
			       "rrrrrrrrrrrrrrrr"
			       "ffffffffffffffff"
			       "xxempppp4Z1Bffff"
			       "cccccccccccccccc"
			       "BZxBmmmmmmmmmmmF"
			       "..........x.ff.."
			       "oooo....bz......"
			       "bbbbbbbbvvvvvvvv"
			       "BB2feeBZ3f2ff1xf"
			       "mmmmxxx.mmmmmmmm"
			       "jjjj1111JJxjffff"
			       "pfppf.gg......mG";

static const char AFTER_0F[] = "mmmmxfffffxfxmxx"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmxxxxmmmmmmmm"
			       "f.f.ffxfexexxxxx"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm"
			       "BBBBmmm.mmxxmmmm"
			       "CCCCCCCCCCCCCCCC"
			       "mmmmmmmmmmmmmmmm"
			       "ff.mBmxxfffmBmmm"
			       "mmmmmmmmmFBmmmmm"
			       "mmBmBBBm........"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmm"
			       "mmmmmmmmmmmmmmmF";

struct reader {
	const uint8_t *start;
	const uint8_t *at;
	bool short_operand;
	bool short_address;
	bool wide;
};

static char
form_in_map(unsigned map, uint8_t opcode)
{
	return map == 1 ? AFTER_0F[opcode] : map == 3 ? 'B' : 'm';
}

/* Reads the rest of an opcode that began with 0F, or with a VEX or EVEX prefix. */
static char
read_long_opcode(struct reader *reader, uint8_t first)
{
	const uint8_t *at = reader->at;

	switch (first) {
	case 0xc5:
		reader->at += 2;
		return form_in_map(1, at[1]);
	case 0xc4:
		reader->at += 3;
		return form_in_map(at[0] & 0x1f, at[2]);
	case 0x62:
		reader->at += 4;
		/* EVEX has instructions where the plain map has none. */
		return (at[0] & 7) == 1 && (at[3] & 0xfe) == 0x7a ? 'm' : form_in_map(at[0] & 7, at[3]);
	default:
		reader->at += AFTER_0F[at[0]] == 'e' ? 2 : 1;
		return form_in_map(at[0] == 0x38 ? 2 : at[0] == 0x3a ? 3 : 1, at[0]);
	}
}

static char
read_opcode(struct reader *reader)
{
	while (reader->at - reader->start < LONGEST_INSTRUCTION) {
		uint8_t byte = *reader->at++;
		char form = ONE_BYTE[byte];

		if (form == 'r') {
			reader->wide = byte & 8;
		} else if (form == 'p') {
			reader->short_operand |= byte == 0x66;
			reader->short_address |= byte == 0x67;
		} else {
			return form == 'e' ? read_long_opcode(reader, byte) : form;
		}
	}
	return 'x';
}

/* Returns the ModRM byte's middle field, which extends some opcodes. */
static unsigned
read_modrm(struct reader *reader, struct instruction *instruction)
{
	uint8_t modrm = *reader->at++;
	unsigned mode = modrm >> 6;
	unsigned base = modrm & 7;

	if (mode == 0 && base == 5) {
		instruction->relative_at = reader->at - reader->start;
	}
	if (mode != 3 && base == 4) {
		base = *reader->at++ & 7;
	}
	reader->at += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
	return (modrm >> 3) & 7;
}

static void
read_target(struct reader *reader, struct instruction *instruction, enum instruction_kind kind, bool is_long)
{
	int32_t distance = *reader->at - (*reader->at & 0x80 ? 256 : 0);

	if (is_long) {
		memcpy(&distance, reader->at, sizeof(distance));
	}
	instruction->kind = kind;
	instruction->condition = reader->at[-1] & 0xf;
	reader->at += is_long ? 4 : 1;
	instruction->target = reader->at + distance;
}

static bool
read_operands(struct reader *reader, char form, struct instruction *instruction)
{
	unsigned z_bytes = reader->short_operand && !reader->wide ? 2 : 4;
	unsigned immediate_bytes = 0;

	switch (form) {
	case '.':
		break;
	case 'm':
	case 'B':
	case 'Z':
		read_modrm(reader, instruction);
		immediate_bytes = form == 'm' ? 0 : form == 'B' ? 1 : z_bytes;
		break;
	case 'b':
	case 'z':
	case 'v':
		immediate_bytes = form == 'b' ? 1 : form == 'v' && reader->wide ? 8 : z_bytes;
		break;
	case 'o':
		immediate_bytes = reader->short_address ? 4 : 8;
		break;
	case 'g':
		immediate_bytes = reader->at[-1] & 1 ? z_bytes : 1;
		immediate_bytes *= read_modrm(reader, instruction) < 2;
		break;
	case 'F':
	case 'G':
		if (read_modrm(reader, instruction) >= 2 || form == 'F') {
			instruction->kind = INSTRUCTION_FIXED;
		}
		break;
	case 'c':
	case 'C':
		read_target(reader, instruction, INSTRUCTION_BRANCH, form == 'C');
		break;
	case 'j':
	case 'J':
		read_target(reader, instruction, INSTRUCTION_JUMP, form == 'J');
		break;
	case 'x':
		return false;
	default:
		instruction->kind = INSTRUCTION_FIXED;
		immediate_bytes = form == 'f' ? 0 : form - '0';
	}
	reader->at += immediate_bytes;
	return true;
}

bool
decode_instruction(const uint8_t *code, struct instruction *instruction)
{
	struct reader reader = {.start = code, .at = code};

	*instruction = (struct instruction){.kind = INSTRUCTION_PLAIN};
	if (!read_operands(&reader, read_opcode(&reader), instruction)) {
		return false;
	}
	instruction->length = reader.at - code;
	return instruction->length <= LONGEST_INSTRUCTION;
}
