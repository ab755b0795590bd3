// SPDX-License-Identifier: GPL-2.0

#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>

#define STACK_WORDS	(THREAD_SIZE / sizeof(long))
#define BLOCK_WORDS	32

/* The first word from @word on that is not @value, or @end. This runs at every exit. */
__no_sanitize_address __no_kcsan const unsigned long *
rst_skip_words(const unsigned long *word, const unsigned long *end, unsigned long value)
{
	if (word < end && *word != value)
		return word;
	for (; end - word >= BLOCK_WORDS; word += BLOCK_WORDS) {
		unsigned long sum = 0;

		/* Words that differ could cancel out in a sum of zeroes, but not of paint. */
		if (value) {
#pragma GCC unroll 32
			for (int i = 0; i < BLOCK_WORDS; i++)
				sum += word[i];
		} else {
#pragma GCC unroll 32
			for (int i = 0; i < BLOCK_WORDS; i++)
				sum |= word[i];
		}
		if (sum != value * BLOCK_WORDS)
			break;
	}
	while (word < end && *word == value)
		word++;
	return word;
}

/*
 * As rst_skip_words() for zeroes, at half the cost: one load takes half of each
 * of two words. Neither half of a return address is zero, so it stops for any
 * of those, but it may pass a small number.
 */
__no_sanitize_address __no_kcsan const unsigned long *
rst_skip_blank_blocks(const unsigned long *word, const unsigned long *end)
{
	for (; end - word >= 2 * BLOCK_WORDS; word += 2 * BLOCK_WORDS) {
		const struct { u32 before; u64 halves; u32 after; } __packed *pairs = (const void *)word;
		u64 sum = 0;

#pragma GCC unroll 32
		for (int i = 0; i < BLOCK_WORDS; i++)
			sum |= pairs[i].halves;
		if (sum)
			break;
	}
	return word;
}

/* memset64() may be traced, and is checked against the redzones of frames that have gone. */
__no_sanitize_address void rst_fill_words(unsigned long *word, unsigned long *end,
					  unsigned long value)
{
	for (; end - word >= BLOCK_WORDS; word += BLOCK_WORDS) {
#pragma GCC unroll 32
		for (int i = 0; i < BLOCK_WORDS; i++)
			__WRITE_ONCE(word[i], value);
	}
	for (; word < end; word++)
		__WRITE_ONCE(*word, value);
}

/* The lowest address in use on the stack of a task that is off every CPU. */
unsigned long rst_saved_stack_pointer(struct task_struct *task)
{
#ifdef CONFIG_ARM64
	return task->thread.cpu_context.sp;
#else
	return task->thread.sp;
#endif
}

bool rst_task_has_been_switched_out(struct task_struct *task)
{
	return task->nvcsw || task->nivcsw;
}

unsigned long rst_task_stack(struct task_struct *task)
{
	return (unsigned long)task_stack_page(task);
}

/* Returns whether all @count words could be read. */
__no_sanitize_address bool rst_copy_stack_words(unsigned long *copy, unsigned long from, size_t count)
{
	pagefault_disable();
	for (size_t i = 0; i < count; i++)
		__get_kernel_nofault(&copy[i], (unsigned long *)from + i, unsigned long, gone);
	pagefault_enable();
	return true;
gone:
	pagefault_enable();
	return false;
}

/*
 * put_task_stack() is not exported, so the last reference to a stack could not
 * be dropped. The stack is read without one, and without faulting, and the copy
 * is void if the task let go of it.
 */
bool rst_copy_task_stack(unsigned long *copy, struct task_struct *task)
{
	void *stack = READ_ONCE(task->stack);

	if (!stack || !rst_copy_stack_words(copy, (unsigned long)stack, STACK_WORDS))
		return false;
	/* The stack is released only after the state has been set. */
	smp_rmb();
	return task == current || READ_ONCE(task->__state) != TASK_DEAD;
}
