// SPDX-License-Identifier: GPL-2.0

//! Ids of threads and processes that are stored now, and shown later in any pid namespace.

use super::{field, from_raw, pid::Namespace, TaskExt};
use crate::kapi::{bindings, sync::cpu_local::HookGuard};
use core::ptr::NonNull;
use kernel::task::Task;

/// A copy of a pid's numbers. It holds no reference, because a hook could not drop one.
#[derive(Clone, Copy)]
pub(crate) struct Id(pub(super) bindings::rst_id);

impl Id {
    pub(crate) const NONE: Self = Self(bindings::rst_id {
        global: 0,
        innermost: 0,
        innermost_ns: 0,
        started: 0,
    });

    /// Returns the number in the initial namespace.
    #[inline]
    pub(crate) fn global(&self) -> i32 {
        self.0.global
    }

    /// Returns the number in the caller's namespace, or 0 if it has none there.
    pub(crate) fn number(&self) -> i32 {
        let number = Namespace::Caller.under_rcu(|callers| {
            Namespace::Initial.under_rcu(|initial| {
                if callers == initial {
                    return Some(self.0.global);
                }
                // Numbers of pids and of namespaces are reused, but only by those that start later.
                // SAFETY: RCU keeps the namespaces and the pids valid. The calls accept a null pid.
                unsafe {
                    let is_as_old = |pid| bindings::rst_pid_started(pid) <= self.0.started;
                    if u64::from(bindings::rst_pid_ns_inum(callers)) == self.0.innermost_ns {
                        let init = bindings::find_pid_ns(1, callers);
                        return is_as_old(init).then_some(self.0.innermost);
                    }
                    // A namespace between those two has a number for the pid only while it is used.
                    let pid = bindings::find_pid_ns(self.0.global, initial);
                    is_as_old(pid).then(|| bindings::pid_nr_ns(pid, callers))
                }
            })
        });
        number.unwrap_or(0)
    }
}

/// The ids of a thread and of its process.
#[derive(Clone, Copy)]
pub(crate) struct Ids {
    pub(crate) thread: Id,
    pub(crate) process: Id,
}

impl Ids {
    pub(crate) const NONE: Self = Self {
        thread: Id::NONE,
        process: Id::NONE,
    };

    /// Returns the task's ids, or these if it has been reaped.
    pub(crate) fn updated(mut self, _: &HookGuard, task: &Task) -> Self {
        // SAFETY: The task is valid, and the fields have these types. With interrupts off, RCU
        // keeps both pids valid. The copy accepts a null pid.
        unsafe {
            let thread = field(task, bindings::RST_OFFSET_THREAD_PID);
            bindings::rst_copy_pid(&mut self.thread.0, thread);
            bindings::rst_copy_pid(&mut self.process.0, bindings::rst_task_tgid(task.raw()));
            self.thread.0.started = field(task, bindings::RST_OFFSET_START_TIME);
        }
        self.process.0.started = self.thread.0.started;
        // An exec may have made it the main thread before it was reaped.
        if task.global_tid() == self.process.global() {
            self.thread = self.process;
        }
        self
    }
}

/// The pid of a process. It differs from that of a later process with the same number.
///
/// # Invariants
///
/// It owns a reference to the `struct pid`.
#[derive(PartialEq, Eq)]
pub(crate) struct ProcessId(NonNull<bindings::pid>);

// SAFETY: Any thread may drop the reference.
unsafe impl Send for ProcessId {}
// SAFETY: The methods read only the pid's numbers, which never change.
unsafe impl Sync for ProcessId {}

impl ProcessId {
    /// Returns `None` unless `task` is the main thread of a process.
    pub(crate) fn led_by(task: &Task) -> Option<Self> {
        // SAFETY: The task is valid.
        let pid = unsafe {
            bindings::rst_thread_group_leader(task.raw())
                .then(|| bindings::get_task_pid(task.raw(), bindings::pid_type_PIDTYPE_TGID))?
        };
        // INVARIANT: `get_task_pid` took a reference.
        NonNull::new(pid).map(Self)
    }

    /// Returns the number in the caller's namespace, or 0 if it has none there.
    pub(crate) fn number(&self) -> i32 {
        // SAFETY: By the invariant the pid is valid, and RCU keeps the namespace valid.
        let number = |namespace| Some(unsafe { bindings::pid_nr_ns(self.0.as_ptr(), namespace) });
        Namespace::Caller.under_rcu(number).unwrap_or(0)
    }

    /// Tells whether `task` is a thread of this process or of one of its descendants.
    pub(crate) fn includes(&self, task: &Task) -> bool {
        let search = |_| {
            let mut task = task;
            while !task.is_reaped() && !task.is_idle_task() {
                // SAFETY: The task is valid.
                if unsafe { bindings::rst_task_tgid(task.raw()) } == self.0.as_ptr() {
                    return Some(());
                }
                // SAFETY: The field is a pointer to a task. The task had not been reaped within this
                // read-side section, so its parent keeps a reference to itself until that ends.
                task = unsafe { from_raw(field(task, bindings::RST_OFFSET_REAL_PARENT)) };
            }
            None
        };
        Namespace::Initial.under_rcu(search).is_some()
    }
}

impl Drop for ProcessId {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference.
        unsafe { bindings::put_pid(self.0.as_ptr()) };
    }
}
