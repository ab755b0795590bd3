// SPDX-License-Identifier: GPL-2.0

//! The ways in which the kernel calls our hooks: ftrace, tracepoints and an exported function.

pub(crate) mod ftrace;
#[cfg(with_sleep)]
pub(crate) mod irq_handlers;
pub(crate) mod kdump;
#[cfg(with_sleep)]
pub(crate) mod sched_probes;
#[cfg(with_sleep)]
pub(crate) mod schedule;
#[cfg(with_sleep)]
pub(crate) mod stacktrace_record;
#[cfg_attr(not(with_sleep), allow(dead_code))]
pub(crate) mod tracepoint;
