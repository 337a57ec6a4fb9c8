/* long stack_switch(struct call *call, call_fn *function, void *vector_registers, bool has_xsave) */

#define COMPONENTS 0xe7 /* x87, SSE, AVX and the three parts of AVX-512 */

	.text
	.globl	stack_switch
	.hidden	stack_switch
	.type	stack_switch, @function
stack_switch:
	.cfi_startproc
	push	%rbp
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rbp, 0
	mov	%rsp, %rbp
	.cfi_def_cfa_register %rbp
	mov	%rdx, %rsp
	test	%cl, %cl
	jz	1f

	mov	$COMPONENTS, %eax
	xor	%edx, %edx
	xsave64	(%rsp)
	call	*%rsi
	mov	%rax, %rsi
	mov	$COMPONENTS, %eax
	xor	%edx, %edx
	xrstor64 (%rsp)
	mov	%rsi, %rax
	jmp	2f

1:	fxsave64 (%rsp)
	call	*%rsi
	fxrstor64 (%rsp)

2:	leave
	.cfi_def_cfa %rsp, 8
	.cfi_restore %rbp
	ret
	.cfi_endproc
	.size	stack_switch, . - stack_switch

	.section .note.GNU-stack, "", @progbits
