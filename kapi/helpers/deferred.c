// SPDX-License-Identifier: GPL-2.0

#include <linux/irq_work.h>
#include <linux/workqueue.h>

struct rst_deferred {
	struct irq_work irq_work;
	struct delayed_work delayed;
	/* One job may be flushed under a lock that another takes. */
	struct lock_class_key key;
};

void rst_deferred_init(struct rst_deferred *deferred,
		       void (*in_irq_work)(struct irq_work *), work_func_t in_worker)
{
	init_irq_work(&deferred->irq_work, in_irq_work);
	INIT_DELAYED_WORK(&deferred->delayed, in_worker);
	lockdep_register_key(&deferred->key);
	lockdep_init_map(&deferred->delayed.work.lockdep_map, "rst_deferred", &deferred->key, 0);
}

bool rst_deferred_raise(struct rst_deferred *deferred)
{
	/*
	 * An offline CPU would never run it, and irq_work_sync() would hang. On
	 * PREEMPT_RT that begins earlier, when the CPU's threads are parked.
	 */
	if (!cpu_active(raw_smp_processor_id()))
		return false;

	irq_work_queue(&deferred->irq_work);
	return true;
}

void rst_deferred_schedule(struct rst_deferred *deferred, unsigned int ms)
{
	schedule_delayed_work(&deferred->delayed, msecs_to_jiffies(ms));
}

void rst_deferred_finish(struct rst_deferred *deferred)
{
	irq_work_sync(&deferred->irq_work);
	flush_delayed_work(&deferred->delayed);
	lockdep_unregister_key(&deferred->key);
}
