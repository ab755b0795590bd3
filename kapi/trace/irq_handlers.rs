// SPDX-License-Identifier: GPL-2.0

//! Probes around what hard interrupts run: devices' handlers, timers, and calls from other CPUs.

use super::tracepoint::Probe;
use crate::kapi::{bindings, compat};
use core::num::NonZeroUsize;
use kernel::{ffi::c_void, prelude::*, sync::Arc};

pub(crate) trait HandlerListener: Send + Sync + 'static {
    /// Runs in a hard interrupt: before a handler with its address, and after it with `None`.
    fn handler_changed(&self, handler: Option<NonZeroUsize>);
}

#[repr(C)]
struct Hook<T> {
    raw: bindings::rst_handler_hook,
    listener: Arc<T>,
}

/// Calls a [`HandlerListener`] until it is dropped.
pub(crate) struct HandlerProbes<T> {
    _probes: KVec<Probe<Hook<T>>>,
}

impl<T: HandlerListener> HandlerProbes<T> {
    pub(crate) fn attach(listener: Arc<T>) -> Result<Self> {
        let raw = bindings::rst_handler_hook {
            changed: Some(Self::changed),
        };
        let hook = Arc::new(Hook { raw, listener }, GFP_KERNEL)?;
        let mut probes = KVec::new();
        loop {
            // SAFETY: Any index is allowed.
            let probe = unsafe { bindings::rst_handler_probe(probes.len()) };
            if probe.tracepoint.is_null() {
                return Ok(Self { _probes: probes });
            }
            // SAFETY: The name is a static C string. The function has that tracepoint's signature,
            // and takes a pointer to an `rst_handler_hook`, which a `Hook` starts with.
            let probe = unsafe {
                let name = compat::c_str_from_ptr(probe.tracepoint);
                Probe::attach(name, probe.function, hook.clone())
            };
            probes.push(probe?, GFP_KERNEL)?;
        }
    }

    /// # Safety
    ///
    /// `hook` is a valid `Hook<T>`.
    unsafe extern "C" fn changed(hook: *const c_void, handler: usize) {
        // SAFETY: By the function's requirements.
        let hook = unsafe { &*hook.cast::<Hook<T>>() };
        hook.listener.handler_changed(NonZeroUsize::new(handler));
    }
}
