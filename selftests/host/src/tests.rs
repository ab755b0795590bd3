// SPDX-License-Identifier: GPL-2.0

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
