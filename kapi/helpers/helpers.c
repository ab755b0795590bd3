// SPDX-License-Identifier: GPL-2.0
/*
 * Macros and inline functions, as symbols that Rust can call. bindgen reads
 * this file too. Nothing here is traced, so the hook may use it.
 */

#include <linux/sort.h>

#include "access.c"
#include "context.c"
#include "cpu.c"
#include "deferred.c"
#include "file.c"
#include "ftrace.c"
#include "module.c"
#include "notifier.c"
#include "paint.c"
#include "params.c"
#include "print.c"
#include "procfs.c"
#include "task.c"
#include "tracepoint.c"

#ifdef RST_WITH_SLEEP
#include "cgroup.c"
#include "clock.c"
#include "interrupt.c"
#include "locks.c"
#include "sched.c"
#include "stacktrace_record.c"
#include "timer.c"
#include "user.c"
#endif
