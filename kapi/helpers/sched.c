// SPDX-License-Identifier: GPL-2.0

#include <linux/mm.h>
#include <linux/pid.h>
#include <linux/pid_namespace.h>
#include <linux/preempt.h>
#include <linux/rcupdate.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>

const unsigned int RST_TASK_IDLE = TASK_NOLOAD | TASK_PARKED;
const unsigned int RST_TASK_BLOCKED = TASK_UNINTERRUPTIBLE | TASK_RTLOCK_WAIT | TASK_FROZEN;
const unsigned int RST_TASK_ON_CPU = ~0U;

const size_t RST_OFFSET_STATE = offsetof(struct task_struct, __state);
const size_t RST_OFFSET_PID = offsetof(struct task_struct, pid);
const size_t RST_OFFSET_COMM = offsetof(struct task_struct, comm);
#ifdef CONFIG_ARM64
const size_t RST_OFFSET_SAVED_FRAME = offsetof(struct task_struct, thread.cpu_context.fp);
#else
const size_t RST_OFFSET_SAVED_FRAME = offsetof(struct task_struct, thread.sp);
#endif

/* A struct pid by value, for a hook cannot drop a reference. All zeroes is none. */
struct rst_id {
	int global;
	int innermost;
	unsigned int innermost_ns;
};

struct rst_waker {
	char comm[TASK_COMM_LEN];
	struct rst_id tid;
	/* 0 for a task, 1 for a soft interrupt, 2 for a hard one. */
	unsigned int level;
};

static void describe_pid(struct pid *pid, struct rst_id *id)
{
	struct upid *innermost;

	if (!pid)
		return;
	innermost = &pid->numbers[pid->level];
	id->global = pid->numbers[0].nr;
	id->innermost = innermost->nr;
	id->innermost_ns = innermost->ns->ns.inum;
}

/* Leaves the ids as they are once the task has been reaped. Needs preemption off. */
void rst_task_ids(struct task_struct *task, struct rst_id *tid, struct rst_id *tgid)
{
	describe_pid(READ_ONCE(task->thread_pid), tid);
	describe_pid(READ_ONCE(task->signal->pids[PIDTYPE_TGID]), tgid);
	/* It may have become the main thread, by exec, before it was reaped. */
	if (READ_ONCE(task->pid) == tgid->global)
		*tid = *tgid;
}

/* Needs preemption off. */
void rst_describe_waker(struct rst_waker *waker)
{
	/* interrupt_context_level() misses the soft interrupts of PREEMPT_RT. */
	waker->level = in_hardirq() ? 2 : !!in_serving_softirq();
	if (waker->level)
		return;
	waker->tid = (struct rst_id){ .global = current->pid };
	describe_pid(READ_ONCE(current->thread_pid), &waker->tid);
	memcpy(waker->comm, current->comm, sizeof(waker->comm));
}

/* The number in the caller's namespace, or 0. */
int rst_id_number(const struct rst_id *id)
{
	struct pid_namespace *ns = task_active_pid_ns(current);
	struct rst_id now = {};
	struct pid *pid;

	if (ns == &init_pid_ns)
		return id->global;
	if (ns->ns.inum == id->innermost_ns)
		return id->innermost;

	/* A namespace between the two knows the number only while it is in use. */
	guard(rcu)();
	pid = find_pid_ns(id->global, &init_pid_ns);
	describe_pid(pid, &now);
	return memcmp(&now, id, sizeof(now)) ? 0 : pid_nr_ns(pid, ns);
}

static bool is_on_cpu(struct task_struct *task)
{
#ifdef CONFIG_SMP
	/* Pairs with finish_task(), which comes after the registers have been saved. */
	return smp_load_acquire(&task->on_cpu);
#else
	return task == current;
#endif
}

/* RST_TASK_ON_CPU, TASK_RUNNING if it waits for a CPU, or the state that it sleeps in. */
unsigned int rst_task_status(struct task_struct *task)
{
	unsigned int state;

	if (is_on_cpu(task))
		return RST_TASK_ON_CPU;
	state = READ_ONCE(task->__state);
	if (state & (TASK_WAKING | TASK_NEW))
		return TASK_RUNNING;
#ifdef CONFIG_SCHED_PROXY_EXEC
	/* It stays on its run queue, to lend its turn to the owner of a mutex. */
	if (READ_ONCE(task->blocked_on))
		return state;
#endif
	/* A task can be preempted after setting its state. */
	return task_is_runnable(task) ? TASK_RUNNING : state;
}

bool rst_task_has_exited(struct task_struct *task)
{
	return READ_ONCE(task->exit_state);
}

bool rst_task_is_reaped(struct task_struct *task)
{
	return !pid_alive(task);
}

void rst_task_get(struct task_struct *task)
{
	get_task_struct(task);
}

void rst_task_put(struct task_struct *task)
{
	put_task_struct(task);
}

/* The thread with that id in the caller's namespace, with a reference. */
struct task_struct *rst_task_find(int tid)
{
	guard(rcu)();
	return get_pid_task(find_vpid(tid), PIDTYPE_PID);
}

/* The first thread of any namespace above *@cursor, with a reference. */
struct task_struct *rst_task_next(int *cursor)
{
	struct task_struct *task = NULL;
	struct pid *pid;

	guard(rcu)();
	while (!task && (pid = find_ge_pid(*cursor + 1, &init_pid_ns))) {
		*cursor = pid_nr(pid);
		task = get_pid_task(pid, PIDTYPE_PID);
	}
	return task;
}

/* The process that @task leads, with a reference. */
struct pid *rst_task_process(struct task_struct *task)
{
	return thread_group_leader(task) ? get_task_pid(task, PIDTYPE_TGID) : NULL;
}

bool rst_task_descends_from(struct task_struct *task, struct pid *process)
{
	guard(rcu)();
	for (; pid_alive(task) && task->pid; task = rcu_dereference(task->real_parent)) {
		if (task_tgid(task) == process)
			return true;
	}
	return false;
}

void rst_rcu_read_lock(void)
{
	rcu_read_lock();
}

void rst_rcu_read_unlock(void)
{
	rcu_read_unlock();
}

size_t rst_memory_size(void)
{
	return totalram_pages() * PAGE_SIZE;
}

/* The task's stack, or 0 if it is in use or gone. */
unsigned long rst_idle_stack(struct task_struct *task)
{
	return is_on_cpu(task) ? 0 : (unsigned long)READ_ONCE(task->stack);
}

bool rst_task_has_redirected_returns(struct task_struct *task)
{
#ifdef CONFIG_FUNCTION_GRAPH_TRACER
	if (task->ret_stack && task->curr_ret_stack > 0)
		return true;
#endif
#ifdef CONFIG_KRETPROBES
	if (task->kretprobe_instances.first)
		return true;
#endif
#ifdef CONFIG_RETHOOK
	if (task->rethooks.first)
		return true;
#endif
	return false;
}
