// SPDX-License-Identifier: GPL-2.0

//! This module's state and reference count, and the identity of other modules.

use super::{bindings, compat};
use core::ffi::CStr;
use kernel::{ffi::c_void, prelude::*};

/// Where this module is in its life. A built-in tracer is always live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Coming,
    Live,
    Going,
}

pub(super) fn state() -> State {
    // SAFETY: This only reads the module's state.
    match unsafe { bindings::rst_this_module_state() } {
        bindings::RST_MODULE_COMING => State::Coming,
        bindings::RST_MODULE_LIVE => State::Live,
        _ => State::Going,
    }
}

/// Keeps this module loaded.
///
/// # Invariants
///
/// It owns a reference to this module.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Fails with `ENODEV` once the module is going.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The module is valid while its code runs.
        if !unsafe { bindings::rst_try_module_get() } {
            return Err(ENODEV);
        }
        // INVARIANT: The reference was just taken.
        Ok(Self(()))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: By the invariant we own a reference.
        unsafe { bindings::rst_module_put() };
    }
}

type BuildId = [u8; bindings::RST_BUILD_ID_SIZE];

/// A module that is being loaded.
///
/// # Invariants
///
/// It points to a `struct module` that has its memory.
pub(crate) struct Module(*const c_void);

impl Module {
    /// # Safety
    ///
    /// `raw` satisfies the invariant for as long as the result lives.
    pub(super) unsafe fn from_raw(raw: *const c_void) -> Self {
        Self(raw)
    }

    pub(crate) fn name(&self) -> &CStr {
        // SAFETY: By the invariant the module is valid, and its name is a C string within it.
        unsafe { compat::c_str_from_ptr(bindings::rst_module_name(self.0)) }
    }

    pub(crate) fn build_id(&self) -> Option<&BuildId> {
        // SAFETY: By the invariant the module has its memory, where the helper finds that many bytes.
        unsafe {
            bindings::rst_module_build_id(self.0)
                .cast::<BuildId>()
                .as_ref()
        }
    }
}
