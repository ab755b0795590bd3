// SPDX-License-Identifier: GPL-2.0

//! A lock that a hook can take: not traced, unknown to lockdep, and never waited on for ever.

use super::cpu_local::{CrashGuard, HookGuard};
use crate::kapi::bindings;
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
};

/// Far more tries than the longest critical section lasts, even if a hypervisor pauses its CPU.
const MAX_SPINS: u32 = 1 << 24;

/// Data behind a flag. A wait must be bounded, so an `arch_spinlock_t` would only ever be tried, and
/// that through a call into C.
///
/// A lock that an ftrace hook takes must always be taken under the same
/// [`super::cpu_local::CpuLocal`]. That is what keeps the hook from waiting for the code that it interrupted.
///
/// # Invariants
///
/// `data` is used only through the [`Guard`] that set `is_locked`.
pub(crate) struct HookLock<T> {
    is_locked: AtomicBool,
    data: UnsafeCell<T>,
}

// SAFETY: By the invariant `T` has one user at a time.
unsafe impl<T: Send> Sync for HookLock<T> {}

impl<T> HookLock<T> {
    pub(crate) fn new(data: T) -> Self {
        Self {
            is_locked: AtomicBool::new(false),
            data: UnsafeCell::new(data),
        }
    }

    /// Takes the lock, or gives up if its holder seems to have stopped.
    #[inline]
    pub(crate) fn lock<'a>(&'a self, _: &'a HookGuard) -> Option<Guard<'a, T>> {
        self.acquire()
    }

    /// As [`Self::lock`] for a dying kernel, in which the holder may be the code that crashed.
    pub(crate) fn lock_in_crash<'a>(&'a self, _: &'a CrashGuard) -> Option<Guard<'a, T>> {
        self.acquire()
    }

    #[inline]
    fn acquire(&self) -> Option<Guard<'_, T>> {
        if self.is_locked.swap(true, Acquire) && !spin(&self.is_locked) {
            return None;
        }
        // INVARIANT: The lock was just taken.
        Some(Guard(self, PhantomData))
    }
}

/// Sets `is_locked` once it is clear. Returns whether it could.
#[cold]
#[inline(never)]
fn spin(is_locked: &AtomicBool) -> bool {
    (0..MAX_SPINS).any(|_| {
        // SAFETY: Allowed in any context.
        unsafe { bindings::rst_cpu_relax() };
        !is_locked.load(Relaxed) && !is_locked.swap(true, Acquire)
    })
}

/// Access to the data of a [`HookLock`]. It is neither `Send` nor `Sync`, as the lock is a CPU's.
///
/// # Invariants
///
/// It holds the lock.
pub(crate) struct Guard<'a, T>(&'a HookLock<T>, PhantomData<*mut ()>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant we hold the lock.
        unsafe { &*self.0.data.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariant we hold the lock.
        unsafe { &mut *self.0.data.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_locked.store(false, Release);
    }
}
