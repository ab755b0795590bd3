/* SPDX-License-Identifier: GPL-2.0 */
/* The layouts of the tables that call_cache.rs and stack_marks.rs write, and the trampolines read. */
#ifndef RST_CALL_CACHE_H
#define RST_CALL_CACHE_H

/* Each of the two ways has 2 to this power slots. */
#define CALL_CACHE_BITS		16

/* Large enough that the keys of two callees differ by more than any two call sites do. */
#define CALL_CACHE_MULTIPLIER	0x61c88647

/* How far above its limit a call may be, and still pass the first test on x86. */
#define CALL_CACHE_WINDOW	4096

#define CALL_CACHE_BIAS		(THREAD_SIZE + CALL_CACHE_WINDOW)

/* A mark stands for 2 to this power bytes. No two stacks share so many. */
#define STACK_MARK_SHIFT	12

/* There are 2 to this power marks. The keys of unmarked calls follow them. */
#define STACK_MARK_BITS		17

#endif /* RST_CALL_CACHE_H */
