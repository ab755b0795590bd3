// SPDX-License-Identifier: GPL-2.0

//! Notifiers: of module text that comes and goes, and of a kernel that is dying.

use super::{bindings, module::Module};
use core::{
    ops::Range,
    ptr::{self, addr_of_mut},
};
use kernel::{
    error::to_result,
    ffi::{c_int, c_void},
    prelude::*,
    sync::Arc,
    types::Opaque,
};

/// Runs in process context, while the text has its symbols.
pub(crate) trait TextListener: Send + Sync + 'static {
    /// Called after [`Self::text_coming`] for that module, once ftrace knows its call sites.
    fn module_coming(&self, module: &Module);

    /// Called before any of the text has run.
    fn text_coming(&self, range: Range<usize>);

    /// Called before the text is freed. Only asynchronous `__init` work may still be running it.
    fn text_going(&self, range: Range<usize>);
}

/// Runs on a panic or a stack overflow, in any context, with other CPUs perhaps stopped.
pub(crate) trait CrashListener: Send + Sync + 'static {
    fn crashing(&self);
}

type Call = unsafe extern "C" fn(*mut bindings::notifier_block, usize, *mut c_void) -> c_int;
type ChainOperation = unsafe extern "C" fn(*mut bindings::notifier_block) -> c_int;

#[repr(C)]
struct Block<T> {
    raw: Opaque<bindings::notifier_block>,
    listener: Arc<T>,
}

/// A listener that is registered on one notifier chain until this is dropped.
///
/// # Invariants
///
/// `block` is on the chain from which `unregister` removes it.
pub(crate) struct Notifier<T> {
    block: KBox<Block<T>>,
    unregister: ChainOperation,
}

// SAFETY: The chains have their own locks, so any thread may unregister.
unsafe impl<T: Send + Sync> Send for Notifier<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Send + Sync> Sync for Notifier<T> {}

impl<T> Notifier<T> {
    /// # Safety
    ///
    /// `register` and `unregister` work on one chain, whose arguments `call` expects.
    unsafe fn new(
        listener: Arc<T>,
        call: Call,
        register: ChainOperation,
        unregister: ChainOperation,
    ) -> Result<Self> {
        let raw = Opaque::new(bindings::notifier_block {
            notifier_call: Some(call),
            next: ptr::null_mut(),
            priority: 0,
        });
        let block = KBox::new(Block { raw, listener }, GFP_KERNEL)?;
        // SAFETY: The block stays where it is until `drop` has unregistered it.
        to_result(unsafe { register(ptr::from_ref(&*block).cast_mut().cast()) })?;
        // INVARIANT: Registered above.
        Ok(Self { block, unregister })
    }

    /// # Safety
    ///
    /// `raw` is a block that [`Self::new`] registered, and its chain is calling it.
    unsafe fn listener<'a>(raw: *mut bindings::notifier_block) -> &'a T {
        // SAFETY: `raw` is the first member of a `Block<T>`, which outlives the call.
        unsafe { &(*raw.cast::<Block<T>>()).listener }
    }
}

impl<T> Drop for Notifier<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the block is on that chain. Running calls are waited for.
        unsafe { (self.unregister)(self.block.raw.get()) };
    }
}

impl<T: TextListener> Notifier<T> {
    pub(crate) fn on_text_change(listener: Arc<T>) -> Result<Self> {
        // SAFETY: All three are for the module chain.
        unsafe {
            Self::new(
                listener,
                Self::module_changed,
                bindings::rst_register_module_notifier,
                bindings::rst_unregister_module_notifier,
            )
        }
    }

    /// # Safety
    ///
    /// Only the module chain may call this.
    unsafe extern "C" fn module_changed(
        raw: *mut bindings::notifier_block,
        state: usize,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: The chain passes our block.
        let listener = unsafe { Self::listener(raw) };
        for init in [true, false] {
            // SAFETY: The chain passes a module and its new state.
            let text = unsafe { bindings::rst_module_text(state, module, init) };
            match text.start..text.end {
                range if range.is_empty() => {}
                range if state == bindings::RST_MODULE_COMING => listener.text_coming(range),
                range => listener.text_going(range),
            }
        }
        if state == bindings::RST_MODULE_COMING {
            // SAFETY: The chain passes a module, which by now has its memory.
            listener.module_coming(&unsafe { Module::from_raw(module) });
        }
        bindings::NOTIFY_DONE as c_int
    }
}

impl<T: CrashListener> Notifier<T> {
    pub(crate) fn on_panic(listener: Arc<T>) -> Result<Self> {
        // SAFETY: All three are for the panic chain.
        unsafe { Self::new(listener, Self::panicked, register_panic, unregister_panic) }
    }

    /// An overflow into a guard page kills the task, but need not end in a panic.
    pub(crate) fn on_stack_overflow(listener: Arc<T>) -> Result<Self> {
        // SAFETY: All three are for the die chain.
        unsafe {
            Self::new(
                listener,
                Self::died,
                bindings::register_die_notifier,
                bindings::unregister_die_notifier,
            )
        }
    }

    /// # Safety
    ///
    /// Only the panic chain may call this.
    unsafe extern "C" fn panicked(
        raw: *mut bindings::notifier_block,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The chain passes our block.
        unsafe { Self::listener(raw) }.crashing();
        bindings::NOTIFY_DONE as c_int
    }

    /// # Safety
    ///
    /// Only the die chain may call this.
    unsafe extern "C" fn died(
        raw: *mut bindings::notifier_block,
        event: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: The chain passes an event with its `die_args`.
        if unsafe { bindings::rst_die_is_stack_overflow(event, data) } {
            // SAFETY: The chain passes our block.
            unsafe { Self::listener(raw) }.crashing();
        }
        bindings::NOTIFY_DONE as c_int
    }
}

/// # Safety
///
/// `raw` is valid, on no chain, and stays where it is until it is unregistered.
unsafe extern "C" fn register_panic(raw: *mut bindings::notifier_block) -> c_int {
    // SAFETY: The chain is a static, and the caller vouches for `raw`.
    unsafe {
        bindings::atomic_notifier_chain_register(addr_of_mut!(bindings::panic_notifier_list), raw)
    }
}

/// # Safety
///
/// `raw` is on the panic chain.
unsafe extern "C" fn unregister_panic(raw: *mut bindings::notifier_block) -> c_int {
    // SAFETY: The chain is a static, and the caller vouches for `raw`.
    unsafe {
        bindings::atomic_notifier_chain_unregister(addr_of_mut!(bindings::panic_notifier_list), raw)
    }
}
