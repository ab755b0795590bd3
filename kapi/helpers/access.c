// SPDX-License-Identifier: GPL-2.0

#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/sched/coredump.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/sprintf.h>
#include <linux/string.h>

#if __has_include(<linux/sched/exec_state.h>)
#include <linux/sched/exec_state.h>

static bool is_dumpable(struct task_struct *task)
{
	struct task_exec_state *state = rcu_dereference(task->exec_state);

	return state && READ_ONCE(state->dumpable) == TASK_DUMPABLE_OWNER;
}
#else
static bool is_dumpable(struct task_struct *task)
{
	bool dumpable;

	task_lock(task);
	dumpable = task->mm && get_dumpable(task->mm) == SUID_DUMP_USER;
	task_unlock(task);
	return dumpable;
}
#endif

bool rst_caller_is_admin(void)
{
	return capable(CAP_SYS_ADMIN);
}

/* kptr_restrict is not exported, but %pK prints zeroes when it hides an address. */
bool rst_caller_may_see_addresses(void)
{
	char text[32];

	snprintf(text, sizeof(text), "%pK", text);
	return text[strspn(text, "0")] && ns_capable_noaudit(&init_user_ns, CAP_SYSLOG);
}

static bool caller_owns(struct task_struct *task)
{
	const struct cred *ours = current_cred(), *theirs;

	guard(rcu)();
	theirs = __task_cred(task);
	return uid_eq(ours->fsuid, theirs->uid) && uid_eq(ours->fsuid, theirs->euid) &&
	       uid_eq(ours->fsuid, theirs->suid) && gid_eq(ours->fsgid, theirs->gid) &&
	       gid_eq(ours->fsgid, theirs->egid) && gid_eq(ours->fsgid, theirs->sgid) &&
	       ours->user_ns == theirs->user_ns &&
	       cap_issubset(theirs->cap_permitted, ours->cap_effective) && is_dumpable(task);
}

/* ptrace_may_access() is not exported. This is its rule, without the security modules' say. */
bool rst_caller_may_trace(struct task_struct *task)
{
	return same_thread_group(task, current) || caller_owns(task) || capable(CAP_SYS_PTRACE);
}
