/* The way from a patched site into C and back, with what an unwinder needs to follow it. */
#include "patch.h"

#define RED_ZONE 128

.macro save register
	push	\register
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset \register, 0
.endm

.macro restore register
	pop	\register
	.cfi_adjust_cfa_offset -8
	.cfi_restore \register
.endm

/*
 * The registers are as for `syscall`, and %rcx is the address after one. Builds a struct trap for dispatch(),
 * which uses no vector register. Like the kernel, it changes only %rax, %rcx and %r11.
 */
	.text
	.irp name, patch_loader_entry, patch_entry, patch_entry_noted, patch_entry_leaving, patch_entry_end
	.globl	\name
	.hidden	\name
	.endr
	.type	patch_loader_entry, @function
	.type	patch_entry, @function
patch_loader_entry:
	.cfi_startproc
	.cfi_def_cfa_offset 0
	.cfi_register %rip, %rcx
	mov	$1, %r11d
	jmp	1f
patch_entry:
	xor	%r11d, %r11d
1:	lea	-RED_ZONE(%rsp), %rsp
	.cfi_adjust_cfa_offset RED_ZONE
	push	%rcx
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rip, 0
	.irp register, %r11, %r9, %r8, %r10, %rdx, %rsi, %rdi, %rax, %rbp
	save	\register
	.endr
	mov	%rsp, %rbp
	.cfi_def_cfa_register %rbp
	and	$-16, %rsp
	mov	patch_current_site@gottpoff(%rip), %r11
	push	%fs:(%r11)
	push	%rcx
	mov	%rcx, %fs:(%r11)
patch_entry_noted:
	lea	8(%rbp), %rdi
	call	dispatch
	pop	%rcx
	mov	patch_current_site@gottpoff(%rip), %r11
	pop	%fs:(%r11)
patch_entry_leaving:
	test	%al, %al
	mov	%rbp, %rsp
	.cfi_def_cfa_register %rsp
	.irp register, %rbp, %rax, %rdi, %rsi, %rdx, %r10, %r8, %r9, %r11
	restore	\register
	.endr
	pop	%rcx
	.cfi_adjust_cfa_offset -8
	.cfi_register %rip, %rcx
	lea	RED_ZONE(%rsp), %rsp
	.cfi_adjust_cfa_offset -RED_ZONE
	jz	2f
	jmp	*%rcx
2:	lea	-2(%rcx), %r11
	jmp	*%r11
patch_entry_end:
	.cfi_endproc
	.size	patch_entry, . - patch_entry

/*
 * The stubs are written at load, but lie in this library's own text, so that every unwinder finds their one
 * description: the stack is as the site left it, and the caller is the address at the end of the stub.
 */
	.section .text.stubs, "ax", @progbits
	.balign	4096
	.globl	patch_stubs
	.hidden	patch_stubs
	.type	patch_stubs, @function
patch_stubs:
	.cfi_startproc
	.cfi_def_cfa_offset 0
	/* DW_CFA_expression for %rip: breg16 0, const1s -PATCH_STUB_BYTES, and, plus_uconst PATCH_STUB_RETURN_AT */
	.cfi_escape 0x10, 16, 7, 0x80, 0, 0x09, 256 - PATCH_STUB_BYTES, 0x1a, 0x23, PATCH_STUB_RETURN_AT
	.fill	PATCH_STUB_COUNT * PATCH_STUB_BYTES, 1, 0xcc
	.cfi_endproc
	.size	patch_stubs, . - patch_stubs

	.section .note.GNU-stack, "", @progbits
