// SPDX-License-Identifier: GPL-2.0

//! The hook on every function call.
//!
//! Saving registers is most of the cost of an ftrace callback. So patched functions call our own
//! trampoline, which compares the depth with two limits and returns; only a deeper call reaches
//! Rust. A function that another ops traces too arrives through ftrace instead, at any depth.

use super::{this, Call};
use crate::kapi::{
    bindings,
    context::Entered,
    ftrace::{Callback, Entry, Ops},
    task::THREAD_SIZE,
};
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering},
};
use kernel::prelude::*;

/// The complement of the task stacks' limit, which saves the trampoline an instruction.
#[export_name = "rst_task_limit_complement"]
static TASK_LIMIT_COMPLEMENT: AtomicUsize = AtomicUsize::new(!0);

#[export_name = "rst_irq_limit"]
static IRQ_LIMIT: AtomicUsize = AtomicUsize::new(0);

/// The [`Target`] of the one [`Hook`], or null.
static TARGET: AtomicPtr<Header> = AtomicPtr::new(ptr::null_mut());

/// Lets calls up to these depths return at once.
pub(crate) fn set_limits(task: usize, irq: usize) {
    // A limit beyond a stack's end would take in whichever stack lies below it.
    TASK_LIMIT_COMPLEMENT.store(!task.min(THREAD_SIZE), Ordering::Relaxed);
    IRQ_LIMIT.store(irq.min(this::IRQ_STACK_SIZE), Ordering::Relaxed);
}

/// Gets at least every call that is deeper than the limits or on an unknown stack.
///
/// It runs in any context, and again from within whatever it calls itself.
pub(crate) trait Handler: Send + Sync + 'static {
    /// A first look. It should be inlined and call nothing, so that it leaves no frame behind.
    fn is_old_news(&self, call: &Call<'_>) -> bool;

    /// Gets the other calls.
    fn examine(&self, call: &Call<'_>);
}

/// Runs `work`, during which the trampoline ignores the calls that it makes.
///
/// The reentrancy guard would turn them away too, but at the cost of a second set of frames.
#[inline]
pub(crate) fn ignoring_own_calls<R>(_: &Entered, call: &Call<'_>, work: impl FnOnce() -> R) -> R {
    // Interrupts are off, so both are for the same CPU.
    this::ignore_calls_below(call.position);
    let result = work();
    this::ignore_calls_below(0);
    result
}

type Check = unsafe fn(*const Header, usize, usize, usize);

/// The part of a [`Target`] that the entry points, which are not generic, can use.
struct Header {
    check: Check,
    check_shared: Check,
}

#[repr(C)]
struct Target<T> {
    header: Header,
    handler: T,
}

impl<T: Handler> Target<T> {
    /// # Safety
    ///
    /// `header` starts a valid `Target<T>`, and the rest satisfies the invariants of [`Call`].
    unsafe fn check<const THROUGH_FTRACE: bool>(
        header: *const Header,
        address: usize,
        position: usize,
        task_stack: usize,
    ) {
        // SAFETY: The caller vouches for it.
        let target = unsafe { &*header.cast::<Self>() };
        // INVARIANT: The caller vouches for it.
        let call = Call {
            address,
            position,
            task_stack,
            through_ftrace: THROUGH_FTRACE,
            _on_this_stack: PhantomData,
        };
        if !target.handler.is_old_news(&call) {
            // SAFETY: These are the parts of a `Call` that is still running.
            unsafe { target.examine(address, position, task_stack, THROUGH_FTRACE) };
        }
    }

    /// Takes the call apart, because in registers it can be passed on by a tail call.
    ///
    /// # Safety
    ///
    /// The arguments satisfy the invariants of [`Call`].
    #[inline(never)]
    unsafe fn examine(
        &self,
        address: usize,
        position: usize,
        task_stack: usize,
        through_ftrace: bool,
    ) {
        // INVARIANT: The caller vouches for it.
        self.handler.examine(&Call {
            address,
            position,
            task_stack,
            through_ftrace,
            _on_this_stack: PhantomData,
        });
    }
}

impl<T: Handler> Callback for Target<T> {
    fn called(&self, entry: &Entry) {
        let call = this::call_from_ftrace(entry);
        // SAFETY: The hook is on, and these are the parts of a `Call` that is still running.
        unsafe { bindings::rst_pass_shared_call(call.address, call.position, call.task_stack) };
    }
}

/// Where the trampoline goes with a deep call. The first argument is only a place holder.
///
/// # Safety
///
/// Only the trampoline may call this, with arguments that satisfy the invariants of [`Call`].
#[no_mangle]
unsafe extern "C" fn rst_deep_call(_: usize, address: usize, position: usize, task_stack: usize) {
    let header = TARGET.load(Ordering::Relaxed);
    // SAFETY: The trampoline runs only while the hook is on, so by its invariant `header` is its
    // target. Patching the call sites synchronised every CPU with the store.
    unsafe { ((*header).check)(header, address, position, task_stack) };
}

/// Where `rst_pass_shared_call()` goes with a call that came through ftrace.
///
/// # Safety
///
/// The hook is on, and the arguments satisfy the invariants of [`Call`].
#[no_mangle]
unsafe extern "C" fn rst_shared_call(address: usize, position: usize, task_stack: usize) {
    let header = TARGET.load(Ordering::Relaxed);
    // SAFETY: By the hook's invariant `header` is its target. Registering the ops synchronised
    // every CPU with the store.
    unsafe { ((*header).check_shared)(header, address, position, task_stack) };
}

/// Clears [`TARGET`] when dropped.
struct Claim;

impl Drop for Claim {
    fn drop(&mut self) {
        TARGET.store(ptr::null_mut(), Ordering::Release);
    }
}

/// The owner of the trampoline. It starts off, with every function selected.
///
/// # Invariants
///
/// [`TARGET`] points to the callback of `ops`, until `ops` has been dropped.
pub(crate) struct Hook<T: Handler> {
    ops: Ops<Target<T>>,
    _claim: Claim,
}

impl<T: Handler> Hook<T> {
    /// Fails with `EBUSY` if there already is one.
    pub(crate) fn new(handler: T) -> Result<Self> {
        let header = Header {
            check: Target::<T>::check::<false>,
            check_shared: Target::<T>::check::<true>,
        };
        let mut ops = Ops::new(Target { header, handler })?;
        let target = ptr::from_ref(ops.callback()).cast_mut().cast();
        TARGET
            .compare_exchange(ptr::null_mut(), target, Ordering::AcqRel, Ordering::Relaxed)
            .map_err(|_| EBUSY)?;
        // SAFETY: The ops is off, and the trampoline needs only `TARGET`, which is now set.
        unsafe { ops.set_trampoline(this::trampoline()) };
        #[cfg(all(CONFIG_ARM64, CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS))]
        // SAFETY: As above. This entry begins with a landing pad.
        unsafe {
            ops.set_far_trampoline(this::far_trampoline());
        }
        // INVARIANT: Set above. Fields are dropped in order, so the claim goes last.
        Ok(Self { ops, _claim: Claim })
    }

    /// See [`Ops::select`].
    pub(crate) fn select(&mut self, sites: &[usize], on: bool) -> Result {
        self.ops.select(sites, on)
    }

    /// See [`Ops::set_registered`].
    pub(crate) fn set_registered(&mut self, wanted: bool) -> Result {
        self.ops.set_registered(wanted)
    }
}
