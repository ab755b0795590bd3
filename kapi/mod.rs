// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers of the C APIs that the `kernel` crate lacks, grouped by subsystem.

#[cfg_attr(not(with_sleep), allow(dead_code))]
pub(crate) mod alloc;
pub(crate) mod bindings;
pub(crate) mod compat;
pub(crate) mod cpu;
pub(crate) mod fs;
pub(crate) mod kallsyms;
pub(crate) mod log;
pub(crate) mod module;
pub(crate) mod notifier;
pub(crate) mod params;
pub(crate) mod sort;
pub(crate) mod sync;
#[cfg_attr(not(with_sleep), allow(dead_code))]
pub(crate) mod task;
#[cfg(with_sleep)]
pub(crate) mod timer;
pub(crate) mod trace;
