// SPDX-License-Identifier: GPL-2.0

#include <linux/cpumask.h>
#include <linux/irqflags.h>
#include <linux/preempt.h>
#include <linux/rcupdate.h>
#include <linux/sched.h>
#include <linux/smp.h>
#include <linux/timekeeping.h>

unsigned long rst_raw_irq_save(void)
{
	unsigned long flags;

	raw_local_irq_save(flags);
	/* Keeps the unwinder's preempt_enable() out of the preemption tracer. */
	preempt_disable_notrace();
	return flags;
}

void rst_raw_irq_restore(unsigned long flags)
{
	preempt_enable_notrace();
	raw_local_irq_restore(flags);
}

void rst_trace_irq_save(unsigned long flags, bool masked)
{
	if (masked || !raw_irqs_disabled_flags(flags))
		trace_hardirqs_off();
}

void rst_trace_irq_restore(unsigned long flags, bool masked)
{
	if (masked || !raw_irqs_disabled_flags(flags))
		trace_hardirqs_on();
}

bool rst_in_nmi(void)
{
	return in_nmi();
}

/* Grace periods do not wait for an offline CPU, though rcu_is_watching() holds there. */
bool rst_rcu_is_watching(void)
{
	return cpu_online(raw_smp_processor_id()) && rcu_is_watching();
}

unsigned int rst_this_cpu(void)
{
	return raw_smp_processor_id();
}

unsigned int rst_nr_cpu_ids(void)
{
	return nr_cpu_ids;
}

u64 rst_now_ns(void)
{
	return ktime_get_mono_fast_ns();
}

void rst_cpu_relax(void)
{
	cpu_relax();
}

void rst_might_sleep(void)
{
	might_sleep();
}

void rst_cond_resched(void)
{
	cond_resched();
}

void rst_sleep_idle(void)
{
	schedule_timeout_idle(MAX_SCHEDULE_TIMEOUT);
}

bool rst_in_task(void)
{
	return in_task();
}
