// SPDX-License-Identifier: GPL-2.0
/* What the trampolines need to know of C structures. */

#include <linux/kbuild.h>
#include <linux/sched.h>

static void __used offsets(void)
{
	OFFSET(RST_TASK_STACK, task_struct, stack);
#if defined(CONFIG_X86_64) && defined(DECLARE_PER_CPU_CACHE_HOT)
	DEFINE(RST_HAS_CURRENT_TASK_SYMBOL, 1);
#endif
}
