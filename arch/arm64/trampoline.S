/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a patched function calls before its prologue, with its own return
 * address in x9. x0 to x8 are live; x10 to x17 and the flags are free, as they
 * are for ftrace_caller.
 */

#include <linux/linkage.h>
#include <asm/assembler.h>
#include <asm/memory.h>

#include "offsets_generated.h"

/* Nine argument registers, padding and two frame records. */
#define OUR_RECORD	(10 * 8)
#define TRACED_RECORD	(OUR_RECORD + 16)
#define SAVED_BYTES	(TRACED_RECORD + 16)

	.macro	resume
	mov	x10, x30
	mov	x30, x9
	ret	x10
	.endm

	.text

/* Leaves a frame on the stack that tells of the hook, as the trampoline does. */
SYM_FUNC_START(rst_pass_shared_call)
	stp	x29, x30, [sp, #-16]!
	mov	x29, sp
	bl	rst_shared_call
	ldp	x29, x30, [sp], #16
	ret
SYM_FUNC_END(rst_pass_shared_call)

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
	/* On an interrupt stack we cannot migrate; on any other this fails anywhere. */
	ldr_this_cpu x10, rst_cpu_irq_stack_top, x11
	sub	x10, sp, x10
	ldr_l	x11, rst_irq_limit
	cmn	x10, x11
	b.cc	.Ldeep
	resume

.Ldeep:
	sub	sp, sp, #SAVED_BYTES
	stp	x0, x1, [sp, #16 * 0]
	stp	x2, x3, [sp, #16 * 1]
	stp	x4, x5, [sp, #16 * 2]
	stp	x6, x7, [sp, #16 * 3]
	str	x8, [sp, #16 * 4]

	/* The traced function has no record yet, and without one its caller is lost. */
	stp	x29, x9, [sp, #TRACED_RECORD]
	add	x10, sp, #TRACED_RECORD
	stp	x10, x30, [sp, #OUR_RECORD]
	add	x29, sp, #OUR_RECORD

	mov	x1, x30
	add	x2, sp, #SAVED_BYTES
	mov	x3, x12
	bl	rst_deep_call

	ldp	x0, x1, [sp, #16 * 0]
	ldp	x2, x3, [sp, #16 * 1]
	ldp	x4, x5, [sp, #16 * 2]
	ldp	x6, x7, [sp, #16 * 3]
	ldr	x8, [sp, #16 * 4]
	ldr	x10, [sp, #OUR_RECORD + 8]
	ldp	x29, x30, [sp, #TRACED_RECORD]
	add	sp, sp, #SAVED_BYTES
SYM_INNER_LABEL(rst_trampoline_last, SYM_L_GLOBAL)
	ret	x10
SYM_CODE_END(rst_trampoline_far)
