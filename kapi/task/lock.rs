// SPDX-License-Identifier: GPL-2.0

//! The locks on which tasks sleep, and their owners.
//!
//! A lock is valid only while a task waits for it, and its owner may have been freed at any time. So
//! both are plain numbers here, and the lock's memory is read in a way that cannot fault.

use super::{sched::Pinned, TaskExt};
use crate::kapi::bindings;
use core::num::NonZeroUsize;

/// A lock's address, with its kind in the lowest bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lock(pub(crate) NonZeroUsize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockOwner {
    /// The address of a task, which is only good for comparing.
    Task(usize),
    /// An rw-semaphore does not keep track of its readers.
    Readers,
    /// The lock is changing hands, or was taken on behalf of no task.
    None,
}

impl Lock {
    /// Returns the lock of a `contention_begin` event, if it is a mutex or an rw-semaphore.
    #[inline]
    pub(in crate::kapi) fn contended(address: usize, flags: u32) -> Option<Self> {
        // SAFETY: This only computes a number.
        NonZeroUsize::new(unsafe { bindings::rst_contended_lock(address, flags) }).map(Self)
    }

    /// Returns the lock that the kernel has noted for a task. Which kinds it notes varies.
    pub(crate) fn noted_for(pinned: &Pinned<'_>) -> Option<Self> {
        // SAFETY: The task is valid, and `pinned` holds its `pi_lock`.
        NonZeroUsize::new(unsafe { bindings::rst_noted_lock(pinned.task().raw()) }).map(Self)
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.0.get() & !bindings::RST_LOCK_KINDS
    }

    pub(crate) fn kind(self) -> &'static str {
        match self.0.get() & bindings::RST_LOCK_KINDS {
            bindings::RST_LOCK_MUTEX => "mutex",
            bindings::RST_LOCK_RWSEM => "rwsem",
            _ => "rt_mutex",
        }
    }

    /// Reads the owner. `_waiter` sleeps on this lock, which keeps it from being freed.
    pub(crate) fn owner(self, _waiter: &Pinned<'_>) -> LockOwner {
        // SAFETY: The helper handles the fault at an address that is not mapped.
        match unsafe { bindings::rst_lock_owner(self.0.get()) } {
            bindings::RST_OWNER_NONE => LockOwner::None,
            bindings::RST_OWNER_READERS => LockOwner::Readers,
            task => LockOwner::Task(task),
        }
    }
}
