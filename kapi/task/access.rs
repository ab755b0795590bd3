// SPDX-License-Identifier: GPL-2.0

//! Checks of what the running task may do. They call the security modules, so no hook uses them.

use super::TaskExt;
use crate::kapi::bindings;
use kernel::{prelude::*, task::Task};

/// Fails with `EACCES` without `CAP_SYS_ADMIN` in the initial user namespace.
pub(crate) fn require_admin() -> Result {
    // SAFETY: This only reads the caller's credentials.
    let is_allowed = unsafe { bindings::rst_capable(bindings::CAP_SYS_ADMIN) };
    is_allowed.then_some(()).ok_or(EACCES)
}

/// Fails with `EPERM` without `CAP_SYS_PTRACE`, unless `task` is in the caller's own process.
///
/// `ptrace_may_access()` is not exported. It allows these two cases too, and some more.
pub(crate) fn require_ptrace(task: &Task) -> Result {
    // SAFETY: The task is valid, and the second call only reads the caller's credentials.
    let is_allowed = unsafe {
        bindings::rst_in_current_process(task.raw())
            || bindings::rst_capable(bindings::CAP_SYS_PTRACE)
    };
    is_allowed.then_some(()).ok_or(EPERM)
}

/// Fails with `EPERM` without `CAP_SYS_PTRACE`, which lets the caller read any task's memory.
pub(crate) fn require_ptrace_of_all() -> Result {
    // SAFETY: This only reads the caller's credentials.
    let is_allowed = unsafe { bindings::rst_capable(bindings::CAP_SYS_PTRACE) };
    is_allowed.then_some(()).ok_or(EPERM)
}

/// Tells whether the caller has `CAP_SYSLOG`, and `kptr_restrict` lets it see kernel addresses.
pub(crate) fn may_see_addresses() -> bool {
    // SAFETY: These only read a setting and the caller's credentials.
    unsafe { bindings::rst_kptr_is_shown() && bindings::rst_capable_noaudit(bindings::CAP_SYSLOG) }
}
