// SPDX-License-Identifier: GPL-2.0
/*
 * Macros and inline functions, as symbols that Rust can call. bindgen reads
 * this file too. Nothing here is traced, so the hook may use it.
 */

#include <linux/sort.h>

#include "helpers/access.c"
#include "helpers/context.c"
#include "helpers/deferred.c"
#include "helpers/file.c"
#include "helpers/ftrace.c"
#include "helpers/notifier.c"
#include "helpers/params.c"
#include "helpers/print.c"
#include "helpers/procfs.c"
#include "helpers/record.c"
#include "helpers/sched.c"
#include "helpers/task.c"
#include "helpers/tracepoint.c"

#ifdef CONFIG_ARM64
#include "arch/arm64/helpers.c"
#endif
#ifdef CONFIG_X86_64
#include "arch/x86_64/helpers.c"
#endif
