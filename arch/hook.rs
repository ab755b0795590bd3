// SPDX-License-Identifier: GPL-2.0

//! The hook on every function call.
//!
//! Saving registers is most of the cost of an ftrace callback. So patched functions call a
//! trampoline of ours, which returns from most calls in a few instructions. The rest reach Rust, with
//! interrupts off and on the interrupt stack. A function that another ops traces too arrives through
//! ftrace instead, at any depth.

use super::{bindings, call_cache::CallCache, irq_stack, stack_marks::StackMarks, Call};
use crate::kapi::{
    sync::cpu_local::HookGuard,
    task::THREAD_SIZE,
    trace::ftrace::{Callback, Entry, Ops, OpsState},
};
use core::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering},
};
use kernel::{ffi::c_void, prelude::*, sync::Arc};

/// The complement of the task stacks' limit, which saves the trampoline an instruction.
#[export_name = "rst_task_limit_complement"]
static TASK_LIMIT_COMPLEMENT: AtomicUsize = AtomicUsize::new(!0);

#[export_name = "rst_irq_limit"]
static IRQ_LIMIT: AtomicUsize = AtomicUsize::new(0);

#[export_name = "rst_call_cache"]
static CALL_CACHE: AtomicUsize = AtomicUsize::new(0);

#[export_name = "rst_stack_marks"]
static STACK_MARKS: AtomicUsize = AtomicUsize::new(0);

/// How far down the interrupt stack the hook's frames start.
#[export_name = "rst_borrowed_depth"]
static BORROWED_DEPTH: AtomicUsize = AtomicUsize::new(0);

/// The handler of the one [`Hook`] that has the trampolines, or null.
static HANDLER: AtomicPtr<BoundHandler> = AtomicPtr::new(ptr::null_mut());

/// Sets the depths up to which the trampoline returns at once. A hook with a cache ignores them.
pub(crate) fn set_limits(task: usize, irq: usize) {
    // A limit beyond a stack's end would also cover whichever stack lies below it.
    TASK_LIMIT_COMPLEMENT.store(!task.min(THREAD_SIZE), Ordering::Relaxed);
    IRQ_LIMIT.store(irq.min(irq_stack::SIZE), Ordering::Relaxed);
}

/// What the trampoline does when the handler returns.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Next {
    Resume = 0,
    /// `BUG()`, which the trampoline calls once it is back on the traced function's stack.
    Bug = 1,
}

/// Receives at least every call that the limits or the cache do not cover.
///
/// A handler runs in any context, and is entered again by any traced function that it calls.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Returns whether the call need not be examined. This should be inlined, and call nothing.
    fn can_skip(&self, call: &Call<'_>) -> bool;

    /// Handles a call that cannot be skipped.
    fn examine(&self, call: &Call<'_>) -> Next;

    /// Handles the call that [`Hook::sample`] makes.
    fn sample(&self, call: &Call<'_>);
}

/// Names the type of the handler, so that the trampolines can call it directly.
///
/// The stack tracer implements this for [`Trampolines`], and so `arch` need not know it.
pub(crate) trait Binding {
    type Handler: Handler;
}

/// The code in `trampoline.S`.
pub(crate) enum Trampolines {}

type BoundHandler = <Trampolines as Binding>::Handler;

/// Runs `work`, during which the trampoline ignores the calls that it makes.
///
/// The reentrancy guard would reject those calls too, but at the cost of a second set of frames.
#[inline]
pub(crate) fn ignoring_own_calls<R>(_: &HookGuard, call: &Call<'_>, work: impl FnOnce() -> R) -> R {
    // SAFETY: The trampoline only compares this value. Interrupts are off, so both writes are for
    // the same CPU.
    unsafe { bindings::rst_set_examined_position(call.hook_position()) };
    let result = work();
    // SAFETY: As above.
    unsafe { bindings::rst_set_examined_position(0) };
    result
}

/// The handler as ftrace calls it, for the functions that another tracer shares.
struct SharedCallback(BoundHandler);

impl Callback for SharedCallback {
    fn called(&self, entry: &Entry) {
        let call = Call::from_ftrace(entry);
        // SAFETY: ftrace calls this only while the hook is on, and the argument is a `Call`.
        unsafe { bindings::rst_pass_shared_call(ptr::from_ref(&call).cast()) };
    }
}

/// Returns the handler of the hook that has the trampolines.
///
/// # Safety
///
/// A hook has the trampolines for `'a`, as one that is on does.
#[inline]
unsafe fn handler<'a>() -> &'a BoundHandler {
    // SAFETY: By the invariant of that hook this is its handler. Patching the call sites
    // synchronised every CPU with the store.
    unsafe { &*HANDLER.load(Ordering::Relaxed) }
}

/// Receives the calls that take the slow path of a trampoline.
///
/// # Safety
///
/// The caller is that slow path, and a hook has the trampolines. `argument` is the traced function's
/// first argument, `position` its stack position, `task_stack` the lowest address of `current`'s stack, and
/// `flags` the state of the interrupts before the slow path masked them.
#[no_mangle]
unsafe extern "C" fn rst_deep_call(
    argument: *const c_void,
    position: usize,
    task_stack: usize,
    flags: usize,
) -> Next {
    // SAFETY: By the function's requirements.
    let (handler, call) = unsafe { (handler(), Call::from_trampoline(position, task_stack)) };
    if !call.is_own() && handler.can_skip(&call) {
        return Next::Resume;
    }
    // SAFETY: The arguments are passed on unchanged.
    unsafe { examine(argument, position, task_stack, flags) }
}

/// Takes the parts of the call rather than a [`Call`], so that it can be reached by a tail call.
///
/// # Safety
///
/// As for [`rst_deep_call`].
#[inline(never)]
unsafe fn examine(
    argument: *const c_void,
    position: usize,
    task_stack: usize,
    flags: usize,
) -> Next {
    // SAFETY: By the function's requirements.
    let (handler, mut call) = unsafe { (handler(), Call::from_trampoline(position, task_stack)) };
    let is_sample = call.is_own() && argument.is_null();
    if call.is_own() && !is_sample {
        // SAFETY: Only `rst_shared_call` passes an argument, and its call is still running.
        call = unsafe { *argument.cast::<Call<'_>>() };
    }
    // SAFETY: This only tests bits and CPU features.
    call.masked_interrupts = unsafe { bindings::rst_trampoline_masked_interrupts(flags) };
    if is_sample {
        handler.sample(&call);
        return Next::Resume;
    }
    handler.examine(&call)
}

/// Receives a call that came through ftrace, from `rst_pass_shared_call()`.
///
/// # Safety
///
/// A hook is on, and `call` is a valid [`Call`].
#[no_mangle]
unsafe extern "C" fn rst_shared_call(call: *const c_void) {
    // SAFETY: By the function's requirements.
    unsafe {
        if !handler().can_skip(&*call.cast()) {
            bindings::rst_own_call(call);
        }
    }
}

/// Makes a [`Hook`] that of a recording, and says what its trampoline consults.
pub(crate) enum ForRecording {
    /// As for the files.
    Limits,
    Cache(Arc<CallCache>),
    /// The cache is only for the marked stacks.
    Marks(Arc<CallCache>, Arc<StackMarks>),
}

/// A user of the trampolines. It starts off, with every function selected.
///
/// Only one can be on at a time. Turning on another fails with `EBUSY`.
///
/// # Invariants
///
/// While `ops` is on, [`HANDLER`] points to its handler, and [`CALL_CACHE`] and [`STACK_MARKS`] to the
/// tables that its trampoline needs.
pub(crate) struct Hook {
    ops: Ops<SharedCallback>,
    recording: Option<ForRecording>,
}

impl Hook {
    /// Creates a hook. That of a recording keeps ftrace enabled, and runs below the measured part of
    /// the interrupt stacks.
    pub(crate) fn new(handler: BoundHandler, recording: Option<ForRecording>) -> Result<Self> {
        let mut ops = Ops::new(SharedCallback(handler))?;
        let kind = match recording {
            None | Some(ForRecording::Limits) => bindings::RST_BY_LIMITS,
            Some(ForRecording::Cache(_)) => bindings::RST_BY_CACHE,
            Some(ForRecording::Marks(..)) => bindings::RST_BY_MARKS,
        };
        // SAFETY: The ops is off. By the invariant, what the trampoline needs is set when it is on.
        unsafe { ops.set_trampoline(bindings::rst_trampoline_address(kind)) };
        #[cfg(all(CONFIG_ARM64, CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS))]
        // SAFETY: As above. This entry begins with a landing pad.
        unsafe {
            ops.set_far_trampoline(bindings::rst_far_trampoline_address(kind));
        }
        if recording.is_some() {
            ops.make_permanent()?;
        }
        // INVARIANT: The ops is off.
        Ok(Self { ops, recording })
    }

    /// See [`Ops::select`].
    pub(crate) fn select(&mut self, sites: &[usize], state: OpsState) -> Result {
        self.change(state, |ops| ops.select(sites, state))
    }

    /// See [`Ops::set_state`].
    pub(crate) fn set_state(&mut self, state: OpsState) -> Result {
        self.change(state, |ops| ops.set_state(state))
    }

    /// Lets the handler see the caller's own chain, also while the hook is off.
    pub(crate) fn sample(&mut self) -> Result {
        self.change(OpsState::On, |_| {
            // SAFETY: `change` has acquired the trampolines, and keeps them until this returns.
            unsafe { bindings::rst_own_call(ptr::null()) };
            Ok(())
        })
    }

    /// Runs `work`, which may turn the ops on only if that is the `wanted` state.
    fn change(
        &mut self,
        wanted: OpsState,
        work: impl FnOnce(&mut Ops<SharedCallback>) -> Result,
    ) -> Result {
        if self.ops.state() == OpsState::Off && wanted == OpsState::On {
            // INVARIANT: This comes before the ops goes on.
            self.acquire_trampolines()?;
        }
        let result = work(&mut self.ops);
        if self.ops.state() == OpsState::Off {
            self.release_trampolines();
        }
        result
    }

    fn handler_ptr(&self) -> *mut BoundHandler {
        ptr::from_ref(&self.ops.callback().0).cast_mut()
    }

    fn acquire_trampolines(&self) -> Result {
        /// Room for x86's two links to the previous stack, with arm64's alignment.
        const NEAR_TOP: usize = 16;

        let (free, own) = (ptr::null_mut(), self.handler_ptr());
        let swapped = HANDLER.compare_exchange(free, own, Ordering::Acquire, Ordering::Relaxed);
        swapped.map_err(|_| EBUSY)?;
        let recording = self.recording.as_ref();
        let (cache, marks) = match recording {
            None | Some(ForRecording::Limits) => (0, 0),
            Some(ForRecording::Cache(cache)) => (cache.base(), 0),
            Some(ForRecording::Marks(cache, marks)) => (cache.base(), marks.base()),
        };
        CALL_CACHE.store(cache, Ordering::Relaxed);
        STACK_MARKS.store(marks, Ordering::Relaxed);
        let depth = recording.map_or(0, |_| irq_stack::MEASURED_DEPTH) + NEAR_TOP;
        BORROWED_DEPTH.store(depth, Ordering::Relaxed);
        Ok(())
    }

    /// Gives up the trampolines, unless another hook has them.
    fn release_trampolines(&self) {
        let (free, own) = (ptr::null_mut(), self.handler_ptr());
        let _ = HANDLER.compare_exchange(own, free, Ordering::Release, Ordering::Relaxed);
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.ops.turn_off_or_hang();
        self.release_trampolines();
    }
}
