/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a patched function calls before its first instruction. The argument
 * registers and %rax are live; %r10, %r11 and the flags are free, as they are
 * for ftrace_caller. The call is direct, so there is no ENDBR.
 */

#include <linux/linkage.h>
#include <linux/objtool.h>
#include <asm/alternative.h>
#include <asm/asm-offsets.h>
#include <asm/cpufeatures.h>
#include <asm/frame.h>
#include <asm/nospec-branch.h>
#include <asm/page_types.h>
#include <asm/percpu.h>

#include "../call_cache.h"
#include "offsets_generated.h"

#ifdef RST_HAS_CURRENT_TASK_SYMBOL
#define CURRENT_TASK	PER_CPU_VAR(current_task)
#else
#define CURRENT_TASK	PER_CPU_VAR(pcpu_hot + X86_current_task)
#endif

/* On an interrupt stack we cannot migrate, and on any other no CPU's value matches. */
#define IRQ_STACK_TOP	PER_CPU_VAR(rst_cpu_irq_stack_top)

.macro	ACCOUNT_FOR_CALL
	ANNOTATE_NOENDBR
	/* ftrace's calls bypass the call thunks, but our return is counted. */
	CALL_DEPTH_ACCOUNT
#ifdef CONFIG_DYNAMIC_FTRACE_WITH_JMP
	/* Linux 7.2 takes an odd address as a request to jump here, not call. */
	.balign	2, 0x90
#endif
.endm

/* Adds the call's key to %r10, and subtracts its slot in one way of the cache. */
.macro	LOOK_UP way, irq=0
	imulq	$CALL_CACHE_MULTIPLIER, (%rsp), %r11
	addq	8(%rsp), %r11
	.if \irq
	notq	%r11
	.endif
	addq	%r11, %r10
	andl	$((1 << CALL_CACHE_BITS) - 1), %r11d
	addq	rst_call_cache(%rip), %r11
	subq	(\way << (CALL_CACHE_BITS + 3))(, %r11, 8), %r10
.endm

/* Returns if that way of the cache covers the call, however far above its limit. */
.macro	RET_IF_CACHED way, irq
	.if \irq
	movq	IRQ_STACK_TOP, %r10
	subq	%rsp, %r10
	.else
	/* In a context switch, the stack is the next task's before `current` is. */
	movl	%esp, %r10d
	negl	%r10d
	andl	$(THREAD_SIZE - 1), %r10d
	.endif
	subq	$CALL_CACHE_WINDOW, %r10
	LOOK_UP	\way, \irq
	cmpq	$THREAD_SIZE, %r10
	ja	.Lnot_cached\@
	RET
.Lnot_cached\@:
.endm

/* Returns if the cache covers the call, and otherwise takes the slow path. */
.macro	CHECK_CALL_CACHE
	/*
	 * One comparison checks the key, the depth and the stack. The window
	 * is too narrow to reach the used part of a stack above this task's.
	 */
	movq	CURRENT_TASK, %r10
	movq	RST_TASK_STACK(%r10), %r10
	subq	%rsp, %r10
	LOOK_UP	0
	cmpq	$CALL_CACHE_WINDOW, %r10
	ja	.Lsecond_look\@
	RET

.Lsecond_look\@:
	movq	IRQ_STACK_TOP, %r10
	subq	%rsp, %r10
	cmpq	$IRQ_STACK_SIZE, %r10
	jbe	.Lon_irq_stack\@
	RET_IF_CACHED 0, 0
	RET_IF_CACHED 1, 0
	jmp	rst_slow_path

.Lon_irq_stack\@:
	cmpq	$0, PER_CPU_VAR(rst_cpu_examined_position)
	jne	.Lown_call\@
	RET_IF_CACHED 0, 1
	RET_IF_CACHED 1, 1
	jmp	rst_slow_path
.Lown_call\@:
	RET
.endm

	.text

/* Leaves a frame on the stack that tells of the hook, as the trampolines do. */
SYM_FUNC_START(rst_pass_shared_call)
	ANNOTATE_NOENDBR
	FRAME_BEGIN
	call	rst_shared_call
	FRAME_END
	RET
SYM_FUNC_END(rst_pass_shared_call)

/* Enters the slow path as a patched function would, and so passes %rdi to it. */
SYM_FUNC_START(rst_own_call)
	call	rst_slow_path
SYM_INNER_LABEL(rst_own_call_return, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	RET
SYM_FUNC_END(rst_own_call)
STACK_FRAME_NON_STANDARD_FP rst_own_call

/* Passes on the calls that are deeper than the limit of their kind of stack. */
SYM_FUNC_START(rst_trampoline_accounting)
	ACCOUNT_FOR_CALL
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
	movq	IRQ_STACK_TOP, %r10
	subq	%rsp, %r10
	cmpq	rst_irq_limit(%rip), %r10
	ja	.Ldeep
	RET
.Ldeep:
	jmp	rst_slow_path
SYM_FUNC_END(rst_trampoline_accounting)

/* Passes on the calls that the call cache does not cover. */
SYM_FUNC_START(rst_trampoline_cached_accounting)
	ACCOUNT_FOR_CALL
SYM_INNER_LABEL(rst_trampoline_cached, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	CHECK_CALL_CACHE
SYM_FUNC_END(rst_trampoline_cached_accounting)

/*
 * On a marked stack, passes on the calls that are beyond the mark or that the
 * call cache does not cover. On any other, passes on those whose key is new.
 */
SYM_FUNC_START(rst_trampoline_marked_accounting)
	ACCOUNT_FOR_CALL
SYM_INNER_LABEL(rst_trampoline_marked, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR

	movq	%rsp, %r11
	shrq	$STACK_MARK_SHIFT, %r11
	andl	$((1 << STACK_MARK_BITS) - 1), %r11d
	addq	rst_stack_marks(%rip), %r11
	movq	(, %r11, 8), %r11
	testq	%r11, %r11
	jnz	.Lmarked

	imulq	$CALL_CACHE_MULTIPLIER, (%rsp), %r10
	addq	8(%rsp), %r10
	movl	%r10d, %r11d
	andl	$((1 << CALL_CACHE_BITS) - 1), %r11d
	addq	rst_stack_marks(%rip), %r11
	cmpq	(8 << STACK_MARK_BITS)(, %r11, 8), %r10
	jne	.Lpass_on
	RET
.Lpass_on:
	jmp	rst_slow_path

.Lmarked:
	cmpq	%r11, %rsp
	jb	.Lpass_on
	CHECK_CALL_CACHE
SYM_FUNC_END(rst_trampoline_marked_accounting)

/*
 * Calls Rust on the interrupt stack, which is free while a task's stack is in
 * use with interrupts off. The one word that this pushes is put back as it was,
 * so that the hook leaves nothing in a thread's peak.
 */
SYM_FUNC_START_LOCAL(rst_slow_path)
	cmpq	$0, PER_CPU_VAR(rst_cpu_examined_position)
	jne	.Lduring_examination

.Lexamine:
	movq	-8(%rsp), %r10
	pushfq
	/* A paravirtual kernel cannot mask interrupts like this, so it stays where it is. */
	ALTERNATIVE "cli", "jmp .Lstay", X86_FEATURE_XENPV

	movq	CURRENT_TASK, %r11
	movq	RST_TASK_STACK(%r11), %r11
	subq	%rsp, %r11
	cmpq	$-THREAD_SIZE, %r11
	jb	.Lnot_in_task

	movq	IRQ_STACK_TOP, %r11
	testq	%r11, %r11
	jz	.Lstay
	/* Unwinders look in the top word for the stack that came before. */
	movq	%rsp, -8(%r11)

.Lborrow:
	subq	rst_borrowed_depth(%rip), %r11
	/* objtool knows this sequence, and gives it unwind data. */
	movq	%rsp, (%r11)
	movq	%r11, %rsp
	movq	(%rsp), %r11
	call	rst_save_and_examine
	popq	%rsp

.Lleave:
	popfq
	movq	%r10, -8(%rsp)
	testl	%r11d, %r11d
	jnz	.Lbug
	RET
.Lbug:
	jmp	rst_bug

.Lnot_in_task:
	movq	IRQ_STACK_TOP, %r11
	subq	%rsp, %r11
	cmpq	rst_borrowed_depth(%rip), %r11
	jae	.Lstay
	movq	IRQ_STACK_TOP, %r11
	jmp	.Lborrow

.Lstay:
	leaq	(%rsp), %r11
	call	rst_save_and_examine
	jmp	.Lleave

.Lduring_examination:
	/* This is the tracer's own call, unless an NMI has brought another stack. */
	movq	PER_CPU_VAR(rst_cpu_examined_position), %r10
	subq	%rsp, %r10
	cmpq	$THREAD_SIZE, %r10
	ja	.Lexamine
	RET
SYM_FUNC_END(rst_slow_path)
STACK_FRAME_NON_STANDARD_FP rst_slow_path

/* %r11 points to the saved flags, and comes back as whether to stop the kernel. */
SYM_FUNC_START_LOCAL(rst_save_and_examine)
	FRAME_BEGIN
	pushq	%rax
	pushq	%rdi
	pushq	%rsi
	pushq	%rdx
	pushq	%rcx
	pushq	%r8
	pushq	%r9
	pushq	%r10

	leaq	8(%r11), %rsi
	movq	CURRENT_TASK, %rdx
	movq	RST_TASK_STACK(%rdx), %rdx
	movq	(%r11), %rcx
	call	rst_deep_call
	movzbl	%al, %r11d

	popq	%r10
	popq	%r9
	popq	%r8
	popq	%rcx
	popq	%rdx
	popq	%rsi
	popq	%rdi
	popq	%rax
	FRAME_END
SYM_INNER_LABEL(rst_trampoline_last, SYM_L_GLOBAL)
	ANNOTATE_NOENDBR
	RET
SYM_FUNC_END(rst_save_and_examine)
