// SPDX-License-Identifier: GPL-2.0

#include <linux/pid.h>
#include <linux/pid_namespace.h>
#include <linux/sched.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>

const size_t RST_THREAD_SIZE = THREAD_SIZE;
const unsigned int RST_TASK_DEAD = TASK_DEAD;

struct rst_thread {
	int tid;
	/* Bytes of its stack that it has touched, or 0 if it has no stack any more. */
	unsigned int used;
	char comm[TASK_COMM_LEN];
};

struct task_struct *rst_current(void)
{
	return current;
}

unsigned long rst_current_stack(void)
{
	return (unsigned long)task_stack_page(current);
}

bool rst_current_stack_end_corrupted(void)
{
	return task_stack_end_corrupted(current);
}

void rst_current_identity(struct rst_thread *thread)
{
	thread->tid = current->pid;
	memcpy(thread->comm, current->comm, sizeof(thread->comm));
}

bool rst_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

/* Frames hold sanitizer redzones, and a guess at a slot may land in one. */
unsigned long rst_read_stack_word(unsigned long address)
{
	return READ_ONCE_NOCHECK(*(unsigned long *)address);
}

/* Stacks start out as zeroes, apart from the end marker in their lowest word. */
__no_sanitize_address unsigned int rst_current_stack_used(void)
{
	const unsigned long *word = end_of_stack(current) + 1;

	/* This runs at every exit. Our own frame ends both loops within the stack. */
	while (!(word[0] | word[1] | word[2] | word[3] | word[4] | word[5] | word[6] | word[7] |
		 word[8] | word[9] | word[10] | word[11] | word[12] | word[13] | word[14] |
		 word[15]))
		word += 16;
	while (!*word)
		word++;
	return (unsigned long)task_stack_page(current) + THREAD_SIZE - (unsigned long)word;
}

/*
 * put_task_stack() is not exported, so the stack cannot be pinned. It is read
 * without faulting instead, and the result dropped if the task let go of it.
 */
static __no_sanitize_address unsigned int other_stack_used(struct task_struct *task)
{
	unsigned long *stack = READ_ONCE(task->stack), *word, *top, value;

	if (!stack)
		return 0;

	top = stack + THREAD_SIZE / sizeof(long);
	pagefault_disable();
	for (word = stack + 1; word < top; word++) {
		__get_kernel_nofault(&value, word, unsigned long, gone);
		if (value)
			break;
	}
	pagefault_enable();

	/* The stack is released only after the state has been set. */
	smp_rmb();
	if (READ_ONCE(task->__state) == TASK_DEAD)
		return 0;
	return (top - word) * sizeof(long);
gone:
	pagefault_enable();
	return 0;
}

/* Describes the first thread from @tid upwards in the caller's pid namespace. */
bool rst_find_thread(int tid, struct rst_thread *thread)
{
	struct pid_namespace *ns = task_active_pid_ns(current);
	struct task_struct *task;
	struct pid *pid;

	rcu_read_lock();
	pid = find_ge_pid(tid, ns);
	if (pid) {
		thread->tid = pid_nr_ns(pid, ns);
		task = pid_task(pid, PIDTYPE_PID);
		thread->used = task ? other_stack_used(task) : 0;
		if (task)
			get_task_comm(thread->comm, task);
	}
	rcu_read_unlock();
	return pid;
}
