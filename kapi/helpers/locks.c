// SPDX-License-Identifier: GPL-2.0
/* Finds the lock that a task sleeps on, and that lock's owner. */

#include <linux/mutex.h>
#include <linux/rtmutex.h>
#include <linux/rwsem.h>
#include <linux/uaccess.h>
#include <linux/version.h>
#include <trace/events/lock.h>
#if defined(CONFIG_DETECT_HUNG_TASK_BLOCKER) && LINUX_VERSION_CODE >= KERNEL_VERSION(6, 16, 0)
#include <linux/hung_task.h>
#endif

/* A lock is named by its address, with its kind in the two lowest bits. 0 is no lock. */
#define LOCK_MUTEX	1UL
#define LOCK_RWSEM	2UL
#define LOCK_RT_MUTEX	3UL
#define LOCK_KINDS	3UL

/* Owners that are not tasks. */
#define OWNER_NONE	0UL
#define OWNER_READERS	1UL

const size_t RST_LOCK_MUTEX = LOCK_MUTEX;
const size_t RST_LOCK_RWSEM = LOCK_RWSEM;
const size_t RST_LOCK_KINDS = LOCK_KINDS;
const size_t RST_OWNER_NONE = OWNER_NONE;
const size_t RST_OWNER_READERS = OWNER_READERS;

/* Names the lock of a contention_begin event. An rt-mutex is left to rt_mutex_of(). */
unsigned long rst_contended_lock(unsigned long address, unsigned int flags)
{
	if (flags == LCB_F_MUTEX)
		return address | LOCK_MUTEX;
	flags &= ~LCB_F_RT;
	return flags == LCB_F_READ || flags == LCB_F_WRITE ? address | LOCK_RWSEM : 0;
}

static unsigned long read_or_zero(const void *address)
{
	unsigned long word;

	return get_kernel_nofault(word, (unsigned long *)address) ? 0 : word;
}

static unsigned long rt_mutex_of(struct task_struct *task)
{
#ifdef CONFIG_RT_MUTEXES
	/* struct rt_mutex_waiter is private. After two tree nodes it has the task, then the lock. */
	enum { TASK = 10, LOCK };
	const unsigned long *waiter = (void *)task->pi_blocked_on;

	if (waiter && read_or_zero(waiter + TASK) == (unsigned long)task)
		return read_or_zero(waiter + LOCK) | LOCK_RT_MUTEX;
#endif
	return 0;
}

/* Names the lock that the kernel has noted for @task. The caller holds its pi_lock. */
unsigned long rst_noted_lock(struct task_struct *task)
{
	unsigned long lock = rt_mutex_of(task);

	if (lock)
		return lock;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 17, 0)
	lock = (unsigned long)READ_ONCE(task->blocked_on);
	/* A mutex that is being handed over may be marked with a small negative number. */
	if (lock && !IS_ERR_VALUE(lock))
		return lock | LOCK_MUTEX;
#endif
#ifdef BLOCKER_TYPE_MASK
#ifdef CONFIG_DETECT_HUNG_TASK_BLOCKER
	lock = READ_ONCE(task->blocker);
	if (lock && (lock & BLOCKER_TYPE_MASK) != BLOCKER_TYPE_SEM)
		return (lock & ~BLOCKER_TYPE_MASK) |
		       ((lock & BLOCKER_TYPE_MASK) == BLOCKER_TYPE_MUTEX ? LOCK_MUTEX : LOCK_RWSEM);
#endif
#endif
	return 0;
}

/* Returns the address of the task that @lock names as its owner. That task may have been freed. */
unsigned long rst_lock_owner(unsigned long lock)
{
	/* The flags in the owner fields are private to kernel/locking. */
	enum { MUTEX_PICKUP = 4, RWSEM_READER_OWNED = 1, FLAGS = 7 };
	void *address = (void *)(lock & ~LOCK_KINDS);
	unsigned long owner = OWNER_NONE;

	switch (lock & LOCK_KINDS) {
#ifdef CONFIG_PREEMPT_RT
	case LOCK_RWSEM:
		/* A task that waits for a writer sleeps on the rt-mutex inside. */
		return OWNER_READERS;
#else
	case LOCK_MUTEX:
		owner = read_or_zero(&((struct mutex *)address)->owner);
		if (owner & MUTEX_PICKUP)
			return OWNER_NONE;
		break;
	case LOCK_RWSEM:
		owner = read_or_zero(&((struct rw_semaphore *)address)->owner);
		/* The reader that is named may have let go long ago. */
		if (owner & RWSEM_READER_OWNED)
			return OWNER_READERS;
		break;
#endif
	case LOCK_RT_MUTEX:
		owner = read_or_zero(&((struct rt_mutex_base *)address)->owner);
		break;
	}
	return owner & ~(unsigned long)FLAGS;
}
