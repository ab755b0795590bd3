// SPDX-License-Identifier: GPL-2.0
/* The helpers and per-CPU variables that both architectures need. */

#include <linux/percpu.h>
#include <linux/sched.h>
#include <linux/sched/task_stack.h>

#include "call_cache.h"

/* The trampolines, by what they consult. */
enum { BY_LIMITS, BY_CACHE, BY_MARKS };

#ifdef CONFIG_ARM64
#include "arm64/helpers.c"
#endif
#ifdef CONFIG_X86_64
#include "x86_64/helpers.c"
#endif

const size_t RST_IRQ_STACK_SIZE = IRQ_STACK_SIZE;
const size_t RST_CALL_CACHE_BITS = CALL_CACHE_BITS;
const size_t RST_CALL_CACHE_MULTIPLIER = CALL_CACHE_MULTIPLIER;
const size_t RST_CALL_CACHE_BIAS = CALL_CACHE_BIAS;
const size_t RST_STACK_MARK_SHIFT = STACK_MARK_SHIFT;
const size_t RST_STACK_MARK_BITS = STACK_MARK_BITS;
const size_t RST_BY_LIMITS = BY_LIMITS;
const size_t RST_BY_CACHE = BY_CACHE;
const size_t RST_BY_MARKS = BY_MARKS;

/* Zero until this CPU has first come online. Its interrupt stack never moves. */
DEFINE_PER_CPU(unsigned long, rst_cpu_irq_stack_top);

/* The stack position of the hook while this CPU is examining a call, or zero. */
DEFINE_PER_CPU(unsigned long, rst_cpu_examined_position);

void rst_pass_shared_call(const void *call);
void rst_own_call(const void *call);
void rst_own_call_return(void);
void rst_trampoline_last(void);

unsigned long rst_irq_stack_top(void)
{
	return raw_cpu_read(rst_cpu_irq_stack_top);
}

unsigned long rst_irq_stack_top_of(unsigned int cpu)
{
	return cpu < nr_cpu_ids && cpu_possible(cpu) ? READ_ONCE(per_cpu(rst_cpu_irq_stack_top, cpu)) : 0;
}

void rst_set_irq_stack_top(unsigned long top)
{
	raw_cpu_write(rst_cpu_irq_stack_top, top);
}

void rst_set_examined_position(unsigned long position)
{
	raw_cpu_write(rst_cpu_examined_position, position);
}

#ifdef CONFIG_FRAME_POINTER
/* Returns the caller's frame pointer. */
noinline unsigned long rst_frame_pointer(void)
{
	return *(unsigned long *)__builtin_frame_address(0);
}
#endif

#ifdef RST_WITH_SLEEP
unsigned long rst_try_get_task_stack(struct task_struct *task)
{
	return (unsigned long)try_get_task_stack(task);
}

/* put_task_stack() is not exported. Unlike it, this does not free the stack at the last reference. */
bool rst_put_task_stack(struct task_struct *task)
{
	return refcount_dec_and_test(&task->stack_refcount);
}
#endif
