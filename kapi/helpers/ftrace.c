// SPDX-License-Identifier: GPL-2.0

#include <linux/fs.h>
#include <linux/ftrace.h>
#include <linux/glob.h>
#include <linux/kernel.h>
#include <linux/oom.h>
#include <linux/uaccess.h>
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

const size_t RST_FTRACE_PERMANENT = FTRACE_OPS_FL_PERMANENT;

/* Well above ftrace's own limit. */
#define MAX_FILTER_HASH_BITS 20

/*
 * Returns the number of the filter's call sites, and stores them in @sites
 * unless that is NULL. If the types above are wrong, it does not fault or hang
 * or store more than @capacity, but returns -EPROTO or wrong values.
 */
ssize_t rst_ftrace_filter_sites(struct ftrace_ops *ops, unsigned long *sites,
				size_t capacity)
{
	void *address = rcu_access_pointer(ops->func_hash->filter_hash);
	struct filter_entry entry;
	struct filter_hash hash;
	struct hlist_node *node;
	size_t count = 0;

	if (!address)
		return 0;
	if (copy_from_kernel_nofault(&hash, address, sizeof(hash)) ||
	    hash.size_bits > MAX_FILTER_HASH_BITS || hash.count > INT_MAX)
		return -EPROTO;
	if (!sites)
		return hash.count;
	if (hash.count > capacity)
		return -EPROTO;

	for (size_t i = 0; hash.count && i < BIT(hash.size_bits); i++) {
		if (get_kernel_nofault(node, &hash.buckets[i].first))
			return -EPROTO;
		for (; node; node = entry.hlist.next) {
			if (count == hash.count ||
			    copy_from_kernel_nofault(&entry, node, sizeof(entry)))
				return -EPROTO;
			sites[count++] = entry.ip;
		}
	}
	return count == hash.count ? count : -EPROTO;
}

/* The page allocator retries a single GFP_KERNEL page until it has one, except in these cases. */
bool rst_small_allocations_can_fail(void)
{
	return IS_ENABLED(CONFIG_FAULT_INJECTION) || tsk_is_oom_victim(current);
}

struct rst_known_functions {
	unsigned long addresses[3];
};

/* Functions that every kernel exports and can trace. */
struct rst_known_functions rst_ftrace_known_functions(void)
{
	return (struct rst_known_functions){{
		(unsigned long)filp_open, (unsigned long)vfs_fsync, (unsigned long)vfs_llseek,
	}};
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
