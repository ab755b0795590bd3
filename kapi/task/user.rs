// SPDX-License-Identifier: GPL-2.0

//! The user-space stacks of tasks, and the files that their code is mapped from.

use super::{sched::Pinned, TaskExt};
use crate::kapi::{bindings, sync::cpu_local::HookGuard};
use core::ptr::{self, NonNull};
use kernel::{error::to_result, ffi::c_void, prelude::*, task::Task};

/// The registers with which a task entered the kernel.
pub(crate) struct UserEntry(bindings::rst_user_entry);

impl UserEntry {
    /// Returns `None` for a task that has no user-space stack.
    #[inline]
    pub(crate) fn of_current(_: &HookGuard) -> Option<Self> {
        // SAFETY: The task is the running one, and interrupts are off.
        unsafe { Self::of(bindings::rst_current()) }
    }

    /// Returns `None` for a task that has no user-space stack, or is not asleep.
    pub(crate) fn of_sleeper(pinned: &Pinned<'_>) -> Option<Self> {
        // SAFETY: The task is asleep and cannot be woken, and interrupts are off.
        (pinned.is_asleep()).then(|| unsafe { Self::of(pinned.task().raw()) })?
    }

    /// # Safety
    ///
    /// `task` is the running task or cannot run, and interrupts are off.
    #[inline]
    unsafe fn of(task: *mut bindings::task_struct) -> Option<Self> {
        let mut entry = bindings::rst_user_entry {
            ip: 0,
            sp: 0,
            fp: 0,
            futex: 0,
            space: 0,
            program: 0,
        };
        // SAFETY: Such a task keeps its stack and its address space.
        unsafe { bindings::rst_user_entry(task, &mut entry) }.then_some(Self(entry))
    }

    /// Returns the address of the futex that the task waits on, or 0.
    pub(crate) fn futex(&self) -> u64 {
        self.0.futex
    }

    /// Returns a number that tells the task's address space from all others.
    pub(crate) fn space(&self) -> u64 {
        self.0.space
    }

    /// Returns the address at which the code of the task's program starts.
    pub(crate) fn program(&self) -> u64 {
        self.0.program
    }

    /// Follows the running task's frame pointers, as far as their pages are present.
    ///
    /// Returns how many of `addresses` it has filled, innermost first.
    #[inline]
    pub(crate) fn walk_own(&mut self, _: &HookGuard, addresses: &mut [u64]) -> usize {
        let (first, len) = (addresses.as_mut_ptr(), addresses.len());
        // SAFETY: The pointers are valid for writes, and the helper handles faults in user space.
        unsafe { bindings::rst_walk_own_user_stack(&mut self.0, first, len) }
    }

    /// As [`Self::walk_own`] for another task, from process context.
    pub(crate) fn walk(&mut self, space: &AddressSpace, addresses: &mut [u64]) -> usize {
        let (first, len) = (addresses.as_mut_ptr(), addresses.len());
        // SAFETY: The pointers are valid for writes, and `space` has a reference.
        unsafe { bindings::rst_walk_user_stack(space.0.as_ptr(), &mut self.0, first, len) }
    }

    /// Tells whether a walk has come to the outermost frame.
    pub(crate) fn has_ended(&self) -> bool {
        self.0.fp == 0
    }
}

/// A process's mappings, which this keeps even past its exit.
///
/// # Invariants
///
/// It owns a user's reference to an `mm_struct`.
pub(crate) struct AddressSpace(NonNull<c_void>);

// SAFETY: Any thread may use and drop the reference.
unsafe impl Send for AddressSpace {}

impl AddressSpace {
    pub(crate) fn of_current(_: &HookGuard) -> Option<Self> {
        // SAFETY: The running task has a reference to its own address space.
        // INVARIANT: The helper takes another.
        NonNull::new(unsafe { bindings::rst_get_own_mm() }).map(Self)
    }

    pub(crate) fn of(task: &Task) -> Option<Self> {
        // SAFETY: The task is valid.
        // INVARIANT: The helper takes a reference.
        NonNull::new(unsafe { bindings::rst_get_task_mm(task.raw()) }).map(Self)
    }

    /// Returns the file and the offset of the code at `address`, or `None` if that has no file.
    ///
    /// Fails with `ENOEXEC` if there is no code, or `EBUSY` if the mappings are being changed.
    pub(crate) fn find_code(&self, address: u64) -> Result<Option<(MappedFile, u64)>> {
        let mut file = bindings::rst_mapped_file {
            mount: ptr::null_mut(),
            dentry: ptr::null_mut(),
            identity: [0; 4],
        };
        let (mm, mut offset) = (self.0.as_ptr(), 0);
        // SAFETY: By the invariant `mm` is valid, and the pointers are valid for writes.
        to_result(unsafe {
            bindings::rst_find_code(mm, address as usize, &mut file, &mut offset)
        })?;
        // INVARIANT: If the helper has stored a path, it has taken the references.
        Ok((!file.dentry.is_null()).then(|| (MappedFile(file), offset)))
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference.
        unsafe { bindings::rst_put_mm(self.0.as_ptr()) };
    }
}

/// Tells the contents of a file from those of other files, and from its own after a change.
pub(crate) type FileIdentity = [u64; 4];

/// A file that can be opened even if it has been deleted, or is in another mount namespace.
///
/// # Invariants
///
/// It owns a reference to the mount and to the dentry.
pub(crate) struct MappedFile(bindings::rst_mapped_file);

// SAFETY: Any thread may use and drop the references.
unsafe impl Send for MappedFile {}

impl MappedFile {
    pub(crate) fn identity(&self) -> FileIdentity {
        self.0.identity
    }

    /// Gives the caller a descriptor for reading the file, if its permissions allow that.
    pub(crate) fn open(&self) -> Result<i32> {
        // SAFETY: By the invariant the path is valid.
        let descriptor = unsafe { bindings::rst_open_mapped_file(&self.0) };
        to_result(descriptor).map(|()| descriptor)
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own the references.
        unsafe { bindings::rst_put_mapped_file(&self.0) };
    }
}
