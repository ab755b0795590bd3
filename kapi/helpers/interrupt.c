// SPDX-License-Identifier: GPL-2.0

#include <linux/hrtimer.h>
#include <linux/interrupt.h>
#include <linux/preempt.h>
#include <linux/ptrace.h>
#include <linux/rcupdate.h>
#include <linux/smp.h>
#include <asm/irq_regs.h>
#include <trace/events/timer.h>

const size_t RST_INTERRUPTED_UNKNOWN = 0;
const size_t RST_INTERRUPTED_USER = 1;

/* Returns one of the above, or where the kernel was interrupted. x86's IPIs do not tell. */
unsigned long rst_interrupted_address(void)
{
	struct pt_regs *regs = in_hardirq() ? get_irq_regs() : NULL;

	if (!regs)
		return RST_INTERRUPTED_UNKNOWN;
	return user_mode(regs) ? RST_INTERRUPTED_USER : instruction_pointer(regs);
}

/* Only for a handler that has not changed the count itself. */
bool rst_interrupted_atomic(void)
{
	return preempt_count() != HARDIRQ_OFFSET;
}

/* Always false on PREEMPT_RT, where a softirq is part of a task and can be preempted. */
bool rst_interrupted_softirq(void)
{
	return preempt_count() & SOFTIRQ_OFFSET;
}

bool rst_kernel_is_preemptible(void)
{
	return preempt_model_preemptible();
}

bool rst_need_resched(void)
{
	return test_thread_flag(TIF_NEED_RESCHED);
}

/* Needs interrupts off. set_tsk_need_resched() has gained a tracepoint that is not for modules. */
void rst_set_need_resched(void)
{
	set_thread_flag(TIF_NEED_RESCHED);
	set_preempt_need_resched();
}

#ifndef CONFIG_TINY_RCU
unsigned long rst_rcu_note_context_switch_address(void)
{
	return (unsigned long)rcu_note_context_switch;
}
#endif

/* The data of the probes below. They are in C so that kCFI finds each tracepoint's exact type. */
struct rst_handler_hook {
	void (*changed)(const void *hook, unsigned long handler);
};

static void handler_changed(const struct rst_handler_hook *hook, void *handler)
{
	/* The same tracepoints fire for soft timers, and for a CPU's calls to itself. */
	if (in_hardirq())
		hook->changed(hook, (unsigned long)handler);
}

static void irq_entry_probe(void *hook, int irq, struct irqaction *action)
{
	handler_changed(hook, action->handler);
}

static void irq_exit_probe(void *hook, int irq, struct irqaction *action, int result)
{
	handler_changed(hook, NULL);
}

static __maybe_unused void hrtimer_entry_probe(void *hook, struct hrtimer *timer, ktime_t now)
{
	handler_changed(hook, ACCESS_PRIVATE(timer, function));
}

static __maybe_unused void old_hrtimer_entry_probe(void *hook, struct hrtimer *timer, ktime_t *now)
{
	handler_changed(hook, ACCESS_PRIVATE(timer, function));
}

#define HRTIMER_ENTRY_PROBE _Generic(&__traceiter_hrtimer_expire_entry,		\
	int (*)(void *, struct hrtimer *, ktime_t): hrtimer_entry_probe,	\
	int (*)(void *, struct hrtimer *, ktime_t *): old_hrtimer_entry_probe)

static void hrtimer_exit_probe(void *hook, struct hrtimer *timer)
{
	handler_changed(hook, NULL);
}

static __maybe_unused void csd_entry_probe(void *hook, smp_call_func_t function,
					   call_single_data_t *csd)
{
	handler_changed(hook, function);
}

static __maybe_unused void csd_exit_probe(void *hook, smp_call_func_t function,
					  call_single_data_t *csd)
{
	handler_changed(hook, NULL);
}

struct rst_probe {
	const char *tracepoint;
	void *function;
};

/* Past the last probe, both members are NULL. */
struct rst_probe rst_handler_probe(size_t index)
{
	static const struct rst_probe probes[] = {
		{ "irq_handler_entry", irq_entry_probe },
		{ "irq_handler_exit", irq_exit_probe },
		{ "hrtimer_expire_entry", HRTIMER_ENTRY_PROBE },
		{ "hrtimer_expire_exit", hrtimer_exit_probe },
#ifdef CONFIG_SMP
		{ "csd_function_entry", csd_entry_probe },
		{ "csd_function_exit", csd_exit_probe },
#endif
	};

	return index < ARRAY_SIZE(probes) ? probes[index] : (struct rst_probe){};
}
