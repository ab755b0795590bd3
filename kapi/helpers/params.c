// SPDX-License-Identifier: GPL-2.0

#include <linux/init.h>
#include <linux/moduleparam.h>
#include <linux/string.h>

static bool enabled;
module_param(enabled, bool, 0444);
MODULE_PARM_DESC(enabled, "Turn the stack tracer on at load");

static char *filter;
module_param(filter, charp, 0444);
MODULE_PARM_DESC(filter, "Comma-separated patterns of the functions to trace");

#if !defined(MODULE) && !defined(CONFIG_STACK_TRACER)
/* Handles "stacktrace", and "stacktrace_filter=", which implies it. */
static int __init take_boot_parameter(char *rest)
{
	size_t prefix = str_has_prefix(rest, "_filter=");

	/* This points into the command line, which is never freed. */
	if (prefix)
		filter = rest + prefix;
	enabled = true;
	return 1;
}
__setup("stacktrace", take_boot_parameter);
#endif

bool rst_param_enabled(void)
{
	return enabled;
}

const char *rst_param_filter(void)
{
	return filter ?: "";
}
