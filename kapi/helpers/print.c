// SPDX-License-Identifier: GPL-2.0

#include <linux/bug.h>
#include <linux/kallsyms.h>
#include <linux/kstrtox.h>
#include <linux/printk.h>
#include <linux/sprintf.h>

const size_t RST_SYMBOL_LEN = KSYM_SYMBOL_LEN;

/* These fill RST_SYMBOL_LEN bytes at most. %pS would put as many on the stack. */
int rst_print_address(char *buffer, unsigned long address)
{
	return sprint_symbol(buffer, address);
}

int rst_print_return_address(char *buffer, unsigned long address)
{
	int length = sprint_symbol(buffer, address);

	/* sprint_backtrace() is not exported, and differs only at a symbol's start. */
	if (!strstr(buffer, "+0x0/"))
		return length;
	return scnprintf(buffer, KSYM_SYMBOL_LEN, "%pB", (void *)address);
}

int rst_print_function(char *buffer, unsigned long address)
{
	return sprint_symbol_no_offset(buffer, address);
}

void rst_log_line(bool emergency, const char *text, int length)
{
	if (emergency)
		printk(KERN_EMERG "%.*s\n", length, text);
	else
		printk(KERN_WARNING "%.*s\n", length, text);
}

void rst_bug(void)
{
	BUG();
}
