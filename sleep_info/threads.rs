// SPDX-License-Identifier: GPL-2.0

//! The collection of sleeps: what is kept for each thread, and the probes that update it.
//!
//! A sleep can enter the *global* table of `/proc/sleep`, a descriptor's table of the whole *system*,
//! the table of a *followed* process, and the table of the thread itself if that is *watched*.

pub(super) mod collector;
pub(super) mod cpu_waits;
pub(super) mod detailed;
mod extra_stacks;
mod lock_waits;
pub(super) mod map;
mod members;
pub(super) mod process;
mod runs;
pub(super) mod session;
pub(super) mod sleepers;
mod sleeps;
pub(super) mod status;
pub(super) mod timeline;
pub(super) mod watched;

pub(super) type SleepCounts = sleeps::Sleeps<crate::kapi::task::sched::TaskOrIrq>;

/// Who can reset and stop the table of a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Any writer of `sleep_detail` can.
    Shared,
    /// Only one open descriptor of `/proc/kstack_sleep` can.
    Descriptor,
}
