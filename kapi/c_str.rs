// SPDX-License-Identifier: GPL-2.0

//! Converts between `core`'s C strings and the kernel's, whose `char` is always unsigned.
//!
//! In Linux 6.12 the `kernel` crate has no such conversions.

use core::ffi::CStr;

pub(super) fn pointer(string: &CStr) -> *const u8 {
    string.to_bytes_with_nul().as_ptr()
}

/// # Safety
///
/// `string` ends with a NUL, and is valid and unchanged for `'a`.
#[allow(clippy::disallowed_methods, reason = "this is the wrapper")]
pub(super) unsafe fn from_pointer<'a>(string: *const u8) -> &'a CStr {
    // SAFETY: The caller vouches for it.
    unsafe { CStr::from_ptr(string.cast()) }
}
