// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the call graph does not show of Linux: which calls a context or an allocation's flags forbid.

use crate::model::names::stem;
use crate::model::recording::Stack;
use crate::readers::flow::Argument;

/// The functions through which reclaim and compaction are entered.
const RECLAIM_ENTRIES: &[&str] = &[
    "try_to_free_pages",
    "try_to_free_mem_cgroup_pages",
    "node_reclaim",
    "balance_pgdat",
    "try_to_compact_pages",
];
/// Other functions that run only in reclaim. The compiler may have inlined those above.
const IN_RECLAIM: &[&str] = &["kswapd", "shrink_node"];
/// What runs only under a spinlock or in an RCU section, where flags that kstack cannot see, such as a
/// socket's, must forbid reclaim.
const ATOMIC: &[&str] = &[
    "__dev_queue_xmit",
    "ip_output",
    "ip6_output",
    "ip_finish_output2",
    "ip6_finish_output2",
    "__icmp_send",
    "icmp6_send",
    "__netif_receive_skb_core",
    "ip_local_deliver",
    "ip6_input",
    "try_to_wake_up",
];
/// What reclaim calls only with `__GFP_IO`, and only with `__GFP_FS`.
const NEEDS_IO: &[&str] = &[
    "pageout",
    "swap_writepage",
    "swap_writeout",
    "__swap_writepage",
];
const NEEDS_FS: &[&str] = &["super_cache_scan"];
const SLEEP: &[&str] = &["__schedule", "schedule"];
/// A preempted task stays runnable, so its CPU does not go looking for the tasks of others.
const PREEMPTION: &[&str] = &[
    "preempt_schedule",
    "preempt_schedule_irq",
    "preempt_schedule_notrace",
    "__cond_resched",
];
const BALANCING: &[&str] = &[
    "sched_balance_newidle",
    "sched_balance_rq",
    "newidle_balance",
    "load_balance",
];

/// The starts of the names of the page allocator's entries, whose first argument is the flags.
pub const PAGE_ALLOCATORS: [&str; 2] = ["__alloc_pages", "__alloc_frozen_pages"];

/// The bits of `gfp_t`, as they have been since Linux 5.1.
const GFP_HIGH: u16 = 1 << 5;
const GFP_IO: u16 = 1 << 6;
const GFP_FS: u16 = 1 << 7;
const GFP_DIRECT_RECLAIM: u16 = 1 << 10;
const GFP_KSWAPD_RECLAIM: u16 = 1 << 11;

/// Whether it is up to a function's own arguments if the `flags` that it passes on allow reclaim.
pub fn leaves_reclaim_open(flags: &Argument) -> bool {
    (flags.zeros | flags.ones) & GFP_DIRECT_RECLAIM == 0
}

/// What the code at some point of a stack may not do. Its callees may not either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Forbidden(u8);

impl Forbidden {
    /// Reclaim does not nest, so this holds within it too.
    pub const RECLAIM: Self = Self(1);
    const IO: Self = Self(2);
    const FS: Self = Self(4);
    const SLEEP: Self = Self(8);
    const BALANCING: Self = Self(16);

    pub fn on(stack: Stack) -> Self {
        match stack {
            Stack::Task => Self::default(),
            Stack::Interrupt => Self::RECLAIM.and(Self::IO).and(Self::FS).and(Self::SLEEP),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// What holds below a call that passes `flags` as the flags of an allocation.
    pub fn with_flags(self, flags: &Argument) -> Self {
        let Argument { zeros, ones, .. } = *flags;
        // A constant such as `__GFP_ZERO` alone is one that the callee adds to flags of its own.
        let is_addition = zeros | ones == u16::MAX
            && ones & (GFP_HIGH | GFP_DIRECT_RECLAIM | GFP_KSWAPD_RECLAIM) == 0;
        let is_atomic = ones & (GFP_HIGH | GFP_DIRECT_RECLAIM) == GFP_HIGH;
        if is_addition || self.has(Self::RECLAIM) {
            self
        } else if zeros & GFP_DIRECT_RECLAIM != 0 || is_atomic {
            Self::RECLAIM
        } else if zeros & GFP_IO != 0 {
            self.and(Self::IO).and(Self::FS)
        } else if zeros & GFP_FS != 0 {
            self.and(Self::FS)
        } else {
            self
        }
    }
}

/// What a function needs of its context, and what it forbids its callees.
#[derive(Clone, Copy)]
pub struct Role {
    needs: Forbidden,
    pub forbids: Forbidden,
}

impl Role {
    pub fn of(symbol: &str) -> Self {
        let name = stem(symbol);
        let needs = [
            (RECLAIM_ENTRIES, Forbidden::RECLAIM),
            (NEEDS_IO, Forbidden::IO),
            (NEEDS_FS, Forbidden::FS),
            (SLEEP, Forbidden::SLEEP),
            (BALANCING, Forbidden::BALANCING),
        ];
        let forbids = [
            (RECLAIM_ENTRIES, Forbidden::RECLAIM),
            (IN_RECLAIM, Forbidden::RECLAIM),
            (ATOMIC, Forbidden::RECLAIM),
            (PREEMPTION, Forbidden::BALANCING),
        ];
        let find = |lists: &[(&[&str], Forbidden)]| {
            let list = lists.iter().find(|(names, _)| names.contains(&name));
            list.map_or(Forbidden::default(), |&(_, found)| found)
        };
        Self {
            needs: find(&needs),
            forbids: find(&forbids),
        }
    }

    pub fn is_allowed(self, forbidden: Forbidden) -> bool {
        !forbidden.has(self.needs)
    }
}
