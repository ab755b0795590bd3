// SPDX-License-Identifier: GPL-2.0

#include <linux/cpuhotplug.h>
#include <linux/delay.h>
#include <linux/irq_work.h>
#include <linux/stop_machine.h>

void rst_msleep(unsigned int ms)
{
	msleep(ms);
}

/* Returns the state to remove, or an error. */
int rst_cpuhp_setup(int (*online)(unsigned int cpu))
{
	return cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "trace/rust_stack_tracer:online", online, NULL);
}

void rst_cpuhp_remove(int state)
{
	cpuhp_remove_state_nocalls(state);
}

struct interrupt_call {
	struct irq_work work;
	void (*function)(void *data);
	void *data;
};

static void run_interrupt_call(struct irq_work *work)
{
	struct interrupt_call *call = container_of(work, struct interrupt_call, work);

	call->function(call->data);
}

/* Needs interrupts on. */
void rst_run_in_interrupt(void (*function)(void *data), void *data)
{
	struct interrupt_call call = { IRQ_WORK_INIT_HARD(run_interrupt_call), function, data };

	/* An interrupt from user mode would stay on its task's stack, so no other task may run. */
	guard(preempt)();
	irq_work_queue(&call.work);
	while (irq_work_is_busy(&call.work))
		cpu_relax();
}

static int do_nothing(void *unused)
{
	return 0;
}

void rst_switch_on_each_cpu(void)
{
	stop_machine(do_nothing, NULL, NULL);
}
