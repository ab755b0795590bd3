// SPDX-License-Identifier: GPL-2.0

//! The parts of the module that use only `core`, under the paths that they have there.

#![cfg(test)]
#![allow(dead_code, reason = "the rest of the module is what uses some items")]
#![allow(
    clippy::manual_is_multiple_of,
    clippy::unnecessary_map_or,
    reason = "the module builds with rustc 1.78"
)]

#[path = "../../../arch"]
mod arch {
    pub(crate) mod arm64 {
        pub(crate) mod code;
        pub(crate) mod instruction;
        pub(crate) mod unmask;
    }
    pub(crate) mod layout;
    pub(crate) mod x86_64 {
        pub(crate) mod orc {
            pub(crate) mod last_walk;
            pub(crate) mod rules;
        }
        pub(crate) mod unmask;
    }

    pub(crate) fn text_origin() -> usize {
        !0 << 32
    }
}

#[path = "../../../common"]
mod common {
    pub(crate) mod filter {
        pub(crate) mod syntax;
    }
    pub(crate) mod symbols {
        pub(crate) mod unloaded;
    }
    pub(crate) mod task_index;
}

/// Stands in for the kernel's allocator.
mod kapi {
    pub(crate) mod alloc {
        pub(crate) type Array<T> = Vec<T>;

        pub(crate) fn array<T>(len: usize, item: impl FnMut() -> T) -> Option<Array<T>> {
            Some(std::iter::repeat_with(item).take(len).collect())
        }

        pub(crate) type Boxed<T> = Box<T>;

        pub(crate) fn boxed<T: Default>() -> Option<Boxed<T>> {
            Some(Box::default())
        }

        pub(crate) fn memory_size() -> usize {
            1 << 30
        }
    }
}

#[path = "../../../latency"]
mod latency {
    pub(crate) mod lateness;
    pub(crate) mod unscheduled;
}

#[path = "../../../sleep_info"]
mod sleep_info {
    pub(crate) mod files {
        pub(crate) mod command;
    }
    pub(crate) mod stacks {
        pub(crate) mod store;
    }
    pub(crate) mod table {
        pub(crate) mod lru;
        pub(crate) mod shares;
        pub(crate) mod trace;
    }
    pub(crate) mod threads {
        pub(crate) mod lock_waits;
        pub(crate) mod runs;
        pub(crate) mod sleeps;
        pub(crate) mod timeline;
    }
}

#[path = "../../../stack_check"]
mod stack_check {
    pub(crate) mod call_table;
    pub(crate) mod chain;
    pub(crate) mod chain_cache;
    pub(crate) mod function_table;
    pub(crate) mod histogram;
    pub(crate) mod lean {
        pub(crate) mod graph;
        pub(crate) mod samples;
    }
    pub(crate) mod random_offset;
    pub(crate) mod runners_up;
    pub(crate) mod search;
}

mod tests;
