// SPDX-License-Identifier: GPL-2.0

//! Control groups of version 2.

use super::TaskExt;
use crate::kapi::bindings;
use core::ptr;
use kernel::{error::to_result, ffi::c_void, prelude::*, task::Task};

/// # Invariants
///
/// It owns a reference to a `struct cgroup`.
pub(crate) struct Cgroup(*mut c_void);

// SAFETY: Any thread may drop the reference.
unsafe impl Send for Cgroup {}
// SAFETY: `contains` reads only the cgroup's place in its hierarchy, which never changes.
unsafe impl Sync for Cgroup {}

impl Cgroup {
    /// Fails with `EBADF` unless the caller has `descriptor` open on a cgroup's directory.
    pub(crate) fn from_descriptor(descriptor: i32) -> Result<Self> {
        let mut cgroup = ptr::null_mut();
        // SAFETY: The pointer is valid for writes.
        to_result(unsafe { bindings::rst_get_cgroup(descriptor, &mut cgroup) })?;
        // INVARIANT: The call succeeded, so it took a reference.
        Ok(Self(cgroup))
    }

    /// Tells whether `task` is in this cgroup or in a descendant. Works in any context.
    pub(crate) fn contains(&self, task: &Task) -> bool {
        // SAFETY: The task is valid, and by the invariant so is the cgroup.
        unsafe { bindings::rst_task_is_under_cgroup(task.raw(), self.0) }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference.
        unsafe { bindings::rst_put_cgroup(self.0) };
    }
}
