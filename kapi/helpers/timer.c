// SPDX-License-Identifier: GPL-2.0

#include <linux/cpuhotplug.h>
#include <linux/hrtimer.h>
#include <linux/percpu.h>
#include <linux/slab.h>
#include <linux/version.h>

#define TIMER_MODE HRTIMER_MODE_ABS_PINNED_HARD

/* Each runs on the timer's CPU. The first two return the next expiry. */
struct rst_timer_ops {
	u64 (*starting)(const void *data);
	u64 (*expired)(const void *data);
	void (*stopped)(const void *data);
	const void *data;
};

struct pinned_timer {
	struct hrtimer timer;
	const struct rst_timer_ops *ops;
};

struct pinned_timers {
	struct hlist_node node;
	struct rst_timer_ops ops;
	struct pinned_timer __percpu *timers;
	int state;
};

/* With kCFI, a Rust function cannot stand for one that returns an enum. */
static enum hrtimer_restart pinned_timer_expired(struct hrtimer *timer)
{
	const struct rst_timer_ops *ops = container_of(timer, struct pinned_timer, timer)->ops;

	hrtimer_set_expires(timer, ops->expired(ops->data));
	return HRTIMER_RESTART;
}

static int pinned_timer_start(unsigned int cpu, struct hlist_node *node)
{
	struct pinned_timers *all = container_of(node, struct pinned_timers, node);
	struct pinned_timer *own = per_cpu_ptr(all->timers, cpu);

	own->ops = &all->ops;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0)
	hrtimer_setup(&own->timer, pinned_timer_expired, CLOCK_MONOTONIC, TIMER_MODE);
#else
	hrtimer_init(&own->timer, CLOCK_MONOTONIC, TIMER_MODE);
	own->timer.function = pinned_timer_expired;
#endif
	/* Being preempted in between would make the timer late. */
	guard(irqsave)();
	hrtimer_start(&own->timer, all->ops.starting(all->ops.data), TIMER_MODE);
	return 0;
}

/* Even a pinned timer would move to another CPU when its own goes offline. */
static int pinned_timer_stop(unsigned int cpu, struct hlist_node *node)
{
	struct pinned_timers *all = container_of(node, struct pinned_timers, node);

	guard(irqsave)();
	hrtimer_cancel(&per_cpu_ptr(all->timers, cpu)->timer);
	all->ops.stopped(all->ops.data);
	return 0;
}

/* Returns what to give to rst_cpu_timers_stop(), or an error pointer. */
void *rst_cpu_timers_start(const struct rst_timer_ops *ops)
{
	struct pinned_timers *all = kzalloc(sizeof(*all), GFP_KERNEL);
	int error = -ENOMEM;

	if (!all)
		return ERR_PTR(error);
	all->ops = *ops;
	all->timers = alloc_percpu(struct pinned_timer);
	if (!all->timers)
		goto free;

	error = cpuhp_setup_state_multi(CPUHP_AP_ONLINE_DYN, "trace/rust_stack_tracer:timer",
					pinned_timer_start, pinned_timer_stop);
	if (error < 0)
		goto free;
	all->state = error;
	error = cpuhp_state_add_instance(all->state, &all->node);
	if (!error)
		return all;

	cpuhp_remove_multi_state(all->state);
free:
	free_percpu(all->timers);
	kfree(all);
	return ERR_PTR(error);
}

void rst_cpu_timers_stop(void *timers)
{
	struct pinned_timers *all = timers;

	cpuhp_state_remove_instance(all->state, &all->node);
	cpuhp_remove_multi_state(all->state);
	free_percpu(all->timers);
	kfree(all);
}

bool rst_has_high_resolution_timers(void)
{
	return hrtimer_resolution < LOW_RES_NSEC;
}
