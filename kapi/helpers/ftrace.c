// SPDX-License-Identifier: GPL-2.0

#include <linux/ftrace.h>
#include <linux/glob.h>
#include <linux/kernel.h>
#include <asm/sections.h>

/*
 * ftrace exports a way to match a pattern, but none to see what matched, and
 * keeps these two types to itself. They are their leading members.
 */
struct filter_hash {
	unsigned long size_bits;
	struct hlist_head *buckets;
	unsigned long count;
};

struct filter_entry {
	struct hlist_node hlist;
	unsigned long ip;
};

#ifdef HAVE_TRACE_INTERNALS
#include "kernel/trace/trace.h"

#define SAME_OFFSET(ours, theirs, member) \
	static_assert(offsetof(struct ours, member) == offsetof(struct theirs, member))

SAME_OFFSET(filter_hash, ftrace_hash, size_bits);
SAME_OFFSET(filter_hash, ftrace_hash, buckets);
SAME_OFFSET(filter_hash, ftrace_hash, count);
SAME_OFFSET(filter_entry, ftrace_func_entry, hlist);
SAME_OFFSET(filter_entry, ftrace_func_entry, ip);
#endif

/* Stores up to @capacity of the filter's call sites, and returns how many it has. */
size_t rst_ftrace_filter_sites(struct ftrace_ops *ops, unsigned long *sites,
			       size_t capacity)
{
	struct filter_hash *hash = (void *)rcu_access_pointer(ops->func_hash->filter_hash);
	struct filter_entry *entry;
	size_t count = 0;

	if (!hash || !hash->count)
		return 0;

	for (size_t i = 0; i < BIT(hash->size_bits); i++) {
		hlist_for_each_entry(entry, &hash->buckets[i], hlist) {
			if (count < capacity)
				sites[count] = entry->ip;
			count++;
		}
	}
	return count;
}

bool rst_is_freed_boot_text(unsigned long address)
{
#ifdef MODULE
	return false;
#else
	return system_state >= SYSTEM_FREEING_INITMEM && is_kernel_inittext(address);
#endif
}

unsigned long rst_ftrace_stack_pointer(struct ftrace_regs *fregs)
{
	return ftrace_regs_get_stack_pointer(fregs);
}
