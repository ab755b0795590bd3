/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a patched function calls before its first instruction. The argument
 * registers and %rax are live; %r10, %r11 and the flags are free, as they are
 * for ftrace_caller. The call is direct, so there is no ENDBR.
 */

#include <linux/linkage.h>
#include <asm/asm-offsets.h>
#include <asm/frame.h>
#include <asm/nospec-branch.h>
#include <asm/page_types.h>
#include <asm/percpu.h>

#include "offsets_generated.h"

#ifdef RST_HAS_CURRENT_TASK_SYMBOL
#define CURRENT_TASK	PER_CPU_VAR(current_task)
#else
#define CURRENT_TASK	PER_CPU_VAR(pcpu_hot + X86_current_task)
#endif

#define SAVED_BYTES	(7 * 8 + FRAME_OFFSET)

	.text

/* Leaves a frame on the stack that tells of the hook, as the trampoline does. */
SYM_FUNC_START(rst_pass_shared_call)
	ANNOTATE_NOENDBR
	FRAME_BEGIN
	call	rst_shared_call
	FRAME_END
	RET
SYM_FUNC_END(rst_pass_shared_call)

SYM_FUNC_START(rst_trampoline_accounting)
	ANNOTATE_NOENDBR
	/* ftrace's calls bypass the call thunks, but our return is counted. */
	CALL_DEPTH_ACCOUNT
#ifdef CONFIG_DYNAMIC_FTRACE_WITH_JMP
	/* Linux 7.2 takes an odd address as a request to jump here, not call. */
	.balign	2, 0x90
#endif

SYM_INNER_LABEL(rst_trampoline, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR

	/* %r10 = ~depth. On any other stack, that is a depth beyond every limit. */
	movq	CURRENT_TASK, %r11
	leaq	-(THREAD_SIZE + 1)(%rsp), %r10
	subq	RST_TASK_STACK(%r11), %r10
	cmpq	rst_task_limit_complement(%rip), %r10
	jb	.Lnot_shallow_in_task
	RET

.Lnot_shallow_in_task:
	/* On an interrupt stack we cannot migrate; on any other this fails anywhere. */
	movq	PER_CPU_VAR(rst_cpu_irq_stack_top), %r10
	subq	%rsp, %r10
	cmpq	rst_irq_limit(%rip), %r10
	ja	.Ldeep
	RET

.Ldeep:
	cmpq	$0, PER_CPU_VAR(rst_cpu_examined_position)
	jne	.Lduring_examination

.Lexamine:
	FRAME_BEGIN
	pushq	%rax
	pushq	%rdi
	pushq	%rsi
	pushq	%rdx
	pushq	%rcx
	pushq	%r8
	pushq	%r9

	leaq	SAVED_BYTES(%rsp), %rdx
	movq	(%rdx), %rsi
	movq	RST_TASK_STACK(%r11), %rcx
	call	rst_deep_call

	popq	%r9
	popq	%r8
	popq	%rcx
	popq	%rdx
	popq	%rsi
	popq	%rdi
	popq	%rax
	FRAME_END
	RET

.Lduring_examination:
	/* This is the tracer's own call, unless an NMI has brought another stack. */
	movq	PER_CPU_VAR(rst_cpu_examined_position), %r10
	subq	%rsp, %r10
	cmpq	$THREAD_SIZE, %r10
	ja	.Lexamine
SYM_INNER_LABEL(rst_trampoline_last, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	RET
SYM_FUNC_END(rst_trampoline_accounting)
