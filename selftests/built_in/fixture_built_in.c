// SPDX-License-Identifier: GPL-2.0
/* Built-in code that calls stacktrace_record(): N times when N is written to its parameter. */

#include <linux/init.h>
#include <linux/kstrtox.h>
#include <linux/moduleparam.h>
#include <rust_stack_tracer.h>

static int built_in_caller(const char *text, const struct kernel_param *parameter)
{
	unsigned int calls;
	int error = kstrtouint(text, 10, &calls);

	while (!error && calls--)
		stacktrace_record();
	return error;
}

/* On the command line, it runs long before the tracer starts. */
module_param_call(calls, built_in_caller, NULL, NULL, 0200);
