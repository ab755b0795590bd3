// SPDX-License-Identifier: GPL-2.0

#include <linux/pid.h>
#include <linux/pid_namespace.h>
#include <linux/preempt.h>
#include <linux/sched/signal.h>

const size_t RST_OFFSET_STACK = offsetof(struct task_struct, stack);
const size_t RST_OFFSET_START_TIME = offsetof(struct task_struct, start_time);

/* The numbers of a struct pid in the outermost and the innermost of its namespaces. */
struct rst_id {
	int global;
	int innermost;
	/* 0 if there is only the initial namespace. */
	unsigned long long innermost_ns;
	/* The start time of a task that had the pid. */
	unsigned long long started;
};

/* In place of a task's number, these stand for an interrupt. */
const int RST_SOFTIRQ = -1;
const int RST_HARDIRQ = -2;

struct rst_task_or_irq {
	char comm[TASK_COMM_LEN];
	struct rst_id tid;
};

unsigned int rst_pid_ns_inum(struct pid_namespace *ns)
{
	return ns->ns.inum;
}

/* Leaves @id as it is if @pid is NULL. */
void rst_copy_pid(struct rst_id *id, struct pid *pid)
{
	struct upid *innermost;

	if (!pid)
		return;
	innermost = &pid->numbers[pid->level];
	id->global = pid->numbers[0].nr;
	id->innermost = innermost->nr;
	id->innermost_ns = pid->level ? rst_pid_ns_inum(innermost->ns) : 0;
}

/* Returns the start time of the task that has @pid, or the latest of all times. Needs RCU. */
u64 rst_pid_started(struct pid *pid)
{
	struct task_struct *task = pid_task(pid, PIDTYPE_PID);

	return task ? task->start_time : U64_MAX;
}

static __always_inline void describe_task(struct rst_task_or_irq *who, struct task_struct *task)
{
	struct pid *pid = READ_ONCE(task->thread_pid);

	memcpy(who->comm, task->comm, sizeof(who->comm));
	who->tid = (struct rst_id){ .global = task->pid, .started = task->start_time };
	if (unlikely(pid && pid->level))
		rst_copy_pid(&who->tid, pid);
}

/* The caller keeps preemption off. */
void rst_describe_task(struct rst_task_or_irq *who, struct task_struct *task)
{
	describe_task(who, task);
}

/* The caller keeps preemption off. */
void rst_describe_context(struct rst_task_or_irq *who)
{
	/* interrupt_context_level() misses the soft interrupts of PREEMPT_RT. */
	if (in_hardirq() || in_serving_softirq())
		*who = (struct rst_task_or_irq){ .tid.global = in_hardirq() ? RST_HARDIRQ : RST_SOFTIRQ };
	else
		describe_task(who, current);
}

/* Whether the freezer of cgroup v2 holds @task, which sleeps in @state. */
bool rst_task_is_cgroup_frozen(struct task_struct *task, unsigned int state)
{
#ifdef CONFIG_CGROUPS
	/* Stopped tasks and the parents of vfork() have the flag too. A thaw clears the trap first. */
	return task->frozen && (READ_ONCE(task->jobctl) & JOBCTL_TRAP_FREEZE ||
				state == (TASK_INTERRUPTIBLE | TASK_FREEZABLE));
#else
	return false;
#endif
}

unsigned long rst_task_switches(struct task_struct *task)
{
	return READ_ONCE(task->nvcsw) + READ_ONCE(task->nivcsw);
}

unsigned int rst_task_cpu(struct task_struct *task)
{
	return task_cpu(task);
}

/* Needs interrupts off. */
void rst_lock_wakeups(struct task_struct *task)
{
	raw_spin_lock(&task->pi_lock);
}

void rst_unlock_wakeups(struct task_struct *task)
{
	raw_spin_unlock(&task->pi_lock);
}

/* A copy of the run queue's own pointer, which is not exported. */
static DEFINE_PER_CPU(struct task_struct *, running_task);

void rst_set_running_task(struct task_struct *task)
{
	raw_cpu_write(running_task, task);
}

static void set_running_task(void *unused)
{
	rst_set_running_task(current);
}

/* Call it once every switch sets the pointer. */
void rst_find_running_tasks(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		WRITE_ONCE(per_cpu(running_task, cpu), NULL);
	on_each_cpu(set_running_task, NULL, true);
}

struct task_struct *rst_running_task(unsigned int cpu)
{
	return cpu < nr_cpu_ids && cpu_online(cpu) ? READ_ONCE(per_cpu(running_task, cpu)) : NULL;
}

struct pid *rst_task_tgid(struct task_struct *task)
{
	return READ_ONCE(task->signal->pids[PIDTYPE_TGID]);
}

bool rst_thread_group_leader(struct task_struct *task)
{
	return thread_group_leader(task);
}

bool rst_task_on_cpu(struct task_struct *task)
{
#ifdef CONFIG_SMP
	/* Pairs with finish_task(), which comes after the registers have been saved. */
	return smp_load_acquire(&task->on_cpu);
#else
	return task == current;
#endif
}

bool rst_task_is_runnable(struct task_struct *task)
{
#ifdef CONFIG_SCHED_PROXY_EXEC
	/* A task that waits for a mutex stays on its run queue, so that the owner can use its time. */
	if (READ_ONCE(task->blocked_on))
		return false;
#endif
	return task_is_runnable(task);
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
