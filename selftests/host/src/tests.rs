// SPDX-License-Identifier: GPL-2.0

mod arm64_code;
mod call_table;
mod causes;
mod chain_cache;
mod filter_syntax;
mod function_table;
mod histogram;
mod last_walk;
mod latency;
mod lean;
mod lru;
mod random_offset;
mod runners_up;
mod search;
mod sleep_command;
mod task_index;
mod timeline;
mod trace;
mod unloaded;
mod unmask;
mod unwind_rules;

use crate::{arch::layout::Location, stack_check::chain::Chain};
use proptest::test_runner::{Config, RngSeed};

/// Property tests try the same cases on every run.
fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Config::default()
    }
}

/// What `kapi::alloc::zeroed` is to the module.
///
/// # Safety
///
/// `T` derives `Zeroable` in the module.
unsafe fn zeroed<T>() -> Box<T> {
    // SAFETY: The caller vouches that zeroes are a valid `T`.
    unsafe { Box::new_zeroed().assume_init() }
}

fn empty_chain() -> Box<Chain> {
    // SAFETY: `Chain` derives `Zeroable`.
    unsafe { zeroed() }
}

/// A chain of these addresses and frame sizes, innermost first.
fn chain_of(frames: &[(usize, u32)]) -> Box<Chain> {
    let mut chain = empty_chain();
    let mut depth = frames.iter().map(|frame| frame.1).sum();
    for &(address, size) in frames {
        let interrupted = false;
        assert!(chain.push(
            Some(Location {
                address,
                interrupted
            }),
            depth
        ));
        depth -= size;
    }
    chain
}

fn zeroed_words<const N: usize>() -> Box<[std::sync::atomic::AtomicU64; N]> {
    // SAFETY: Zeroes are valid atomics.
    unsafe { zeroed() }
}
