/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a patched function calls before its prologue, with its own return
 * address in x9. x0 to x8 are live; x10 to x17 and the flags are free, as they
 * are for ftrace_caller.
 *
 * The top of the interrupt stack is read with preemption on. On that stack we
 * cannot migrate, and on any other no CPU's value matches.
 */

#include <linux/linkage.h>
#include <asm/assembler.h>
#include <asm/memory.h>

#include "../call_cache.h"
#include "offsets_generated.h"

	.macro	resume
	mov	x10, x30
	mov	x30, x9
	ret	x10
	.endm

	/* Resumes if slot x12 of the way at x11 covers x10, the call's key plus its depth. */
	.macro	resume_if_cached
	ldr	x13, [x11, x12, lsl #3]
	sub	x13, x13, x10
	cmp	x13, #THREAD_SIZE
	b.hi	.Lnot_cached\@
	resume
.Lnot_cached\@:
	.endm

	.text

/* Leaves a frame on the stack that tells of the hook, as the trampolines do. */
SYM_FUNC_START(rst_pass_shared_call)
	stp	x29, x30, [sp, #-16]!
	mov	x29, sp
	bl	rst_shared_call
	ldp	x29, x30, [sp], #16
	ret
SYM_FUNC_END(rst_pass_shared_call)

/* Enters the slow path as a patched function would, and so passes x0 to it. */
SYM_FUNC_START(rst_own_call)
	mov	x9, x30
	bl	rst_slow_path
SYM_INNER_LABEL(rst_own_call_return, SYM_L_GLOBAL)
	ret
SYM_FUNC_END(rst_own_call)

/* Passes on the calls that are deeper than the limit of their kind of stack. */
SYM_CODE_START(rst_trampoline_far)
	bti	c

SYM_INNER_LABEL(rst_trampoline, SYM_L_GLOBAL)
	/* x10 = -depth. On any other stack, that is a depth beyond every limit. */
	get_current_task x12
	ldr	x12, [x12, #RST_TASK_STACK]
	sub	x10, sp, x12
	sub	x10, x10, #THREAD_SIZE
	ldr_l	x11, rst_task_limit_complement
	cmp	x10, x11
	b.ls	.Lnot_shallow_in_task
	resume

.Lnot_shallow_in_task:
	ldr_this_cpu x10, rst_cpu_irq_stack_top, x11
	sub	x10, sp, x10
	ldr_l	x11, rst_irq_limit
	cmn	x10, x11
	b.cc	rst_slow_path
	resume
SYM_CODE_END(rst_trampoline_far)

/* Passes on the calls that the call cache does not cover. */
SYM_CODE_START(rst_trampoline_cached_far)
	bti	c

SYM_INNER_LABEL(rst_trampoline_cached, SYM_L_GLOBAL)
	mov_q	x12, CALL_CACHE_MULTIPLIER
	madd	x12, x30, x12, x9

	ldr_this_cpu x10, rst_cpu_irq_stack_top, x11
	mov	x11, sp
	sub	x10, x10, x11
	cmp	x10, #IRQ_STACK_SIZE
	b.ls	.Lon_irq_stack

	/* Any other stack is taken for a task's, which is aligned. */
	and	x11, x11, #(THREAD_SIZE - 1)
	sub	x10, x12, x11
	sub	x10, x10, #(CALL_CACHE_BIAS - THREAD_SIZE)

.Llook_up:
	ubfx	x12, x12, #2, #CALL_CACHE_BITS
	ldr_l	x11, rst_call_cache
	resume_if_cached
	add	x11, x11, #(8 << CALL_CACHE_BITS)
	resume_if_cached
	b	rst_slow_path

.Lon_irq_stack:
	mvn	x12, x12
	add	x10, x10, x12
	sub	x10, x10, #CALL_CACHE_BIAS
	b	.Llook_up
SYM_CODE_END(rst_trampoline_cached_far)

/*
 * On a marked stack, passes on the calls that are beyond the mark or that the
 * call cache does not cover. On any other, passes on those whose key is new.
 */
SYM_CODE_START(rst_trampoline_marked_far)
	bti	c

SYM_INNER_LABEL(rst_trampoline_marked, SYM_L_GLOBAL)
	ldr_l	x11, rst_stack_marks
	mov	x10, sp
	ubfx	x12, x10, #STACK_MARK_SHIFT, #STACK_MARK_BITS
	ldr	x12, [x11, x12, lsl #3]
	cbnz	x12, .Lmarked

	mov_q	x12, CALL_CACHE_MULTIPLIER
	madd	x12, x30, x12, x9
	ubfx	x13, x12, #2, #CALL_CACHE_BITS
	add	x11, x11, #(8 << STACK_MARK_BITS)
	ldr	x13, [x11, x13, lsl #3]
	cmp	x13, x12
	b.ne	rst_slow_path
	resume

.Lmarked:
	cmp	x10, x12
	b.lo	rst_slow_path
	b	rst_trampoline_cached
SYM_CODE_END(rst_trampoline_marked_far)

/*
 * Calls Rust on the interrupt stack, which is free while a task's stack is in
 * use with interrupts off. The four words that this pushes are put back as they
 * were, so that the hook leaves nothing in a thread's peak.
 */
SYM_CODE_START_LOCAL(rst_slow_path)
	/* The tracer's own calls end here, unless an NMI has brought another stack. */
	ldr_this_cpu x10, rst_cpu_examined_position, x11
	mov	x11, sp
	sub	x10, x10, x11
	cmp	x10, #THREAD_SIZE
	b.hi	.Lexamine
	resume

.Lexamine:
	mrs	x13, daif
	msr	daifset, #3
	ldp	x14, x15, [sp, #-16]
	ldp	x16, x17, [sp, #-32]

	/* The traced function has no record yet, and without one its caller is lost. */
	stp	x29, x9, [sp, #-16]!
	mov	x29, sp
	stp	x29, x30, [sp, #-16]!
	mov	x29, sp

	get_current_task x12
	ldr	x12, [x12, #RST_TASK_STACK]
	ldr_this_cpu x10, rst_cpu_irq_stack_top, x11
	cbz	x10, .Lstay
	ldr_l	x11, rst_borrowed_depth
	sub	x10, x10, x11
	sub	x9, sp, x12
	cmp	x9, #THREAD_SIZE
	b.lo	.Lborrow
	sub	x9, sp, x10
	cmp	x9, x11
	b.hi	.Lstay
.Lborrow:
	mov	sp, x10
.Lstay:
	sub	sp, sp, #16 * 7
	stp	x0, x1, [sp, #16 * 0]
	stp	x2, x3, [sp, #16 * 1]
	stp	x4, x5, [sp, #16 * 2]
	stp	x6, x7, [sp, #16 * 3]
	stp	x8, x13, [sp, #16 * 4]
	stp	x14, x15, [sp, #16 * 5]
	stp	x16, x17, [sp, #16 * 6]

	add	x1, x29, #32
	mov	x2, x12
	mov	x3, x13
	bl	rst_deep_call
	and	w11, w0, #1

	ldp	x0, x1, [sp, #16 * 0]
	ldp	x2, x3, [sp, #16 * 1]
	ldp	x4, x5, [sp, #16 * 2]
	ldp	x6, x7, [sp, #16 * 3]
	ldp	x8, x13, [sp, #16 * 4]
	ldp	x14, x15, [sp, #16 * 5]
	ldp	x16, x17, [sp, #16 * 6]

	mov	sp, x29
	ldr	x10, [sp, #8]
	ldp	x29, x30, [sp, #16]
	stp	x14, x15, [sp, #16]
	stp	x16, x17, [sp], #32
	msr	daif, x13
	cbz	w11, rst_trampoline_last
	b	rst_bug
SYM_INNER_LABEL(rst_trampoline_last, SYM_L_GLOBAL)
	ret	x10
SYM_CODE_END(rst_slow_path)
