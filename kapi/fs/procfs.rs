// SPDX-License-Identifier: GPL-2.0

//! Files in the root of `/proc`.

use super::file::{File, Operations};
use crate::kapi::{bindings, compat};
use core::{ffi::CStr, mem::MaybeUninit, ptr, ptr::NonNull};
use kernel::{
    ffi::{c_int, c_void},
    prelude::*,
};

/// A file in the root of `/proc`, which is removed when dropped.
///
/// procfs then releases its open descriptors, whose reads fail with `EIO`.
///
/// # Invariants
///
/// `entry` is a file that points into `_operations`.
pub(crate) struct Entry<F: File> {
    entry: NonNull<c_void>,
    _operations: KBox<(bindings::proc_ops, F)>,
}

// SAFETY: Any thread may remove the file.
unsafe impl<F: File> Send for Entry<F> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<F: File> Sync for Entry<F> {}

impl<F: File> Entry<F> {
    pub(crate) fn new(name: &CStr, mode: u16, file: F) -> Result<Self> {
        let Operations { table, file } = Operations::new(file, open::<F>);
        let table = bindings::proc_ops {
            proc_open: table.open,
            proc_read: table.read,
            proc_write: table.write,
            proc_ioctl: Some(Operations::<F>::ioctl),
            proc_lseek: table.llseek,
            proc_release: table.release,
            // SAFETY: The other members are optional pointers and flags.
            ..unsafe { MaybeUninit::zeroed().assume_init() }
        };
        let operations = KBox::new((table, file), GFP_KERNEL)?;
        let file = ptr::from_ref(&operations.1).cast_mut().cast();
        // SAFETY: `name` is a C string, and the box lives until `drop` has removed the file.
        let entry = unsafe {
            bindings::rst_proc_create(compat::c_str_ptr(name), mode, &operations.0, file)
        };
        // INVARIANT: Created above.
        Ok(Self {
            entry: NonNull::new(entry).ok_or(ENOMEM)?,
            _operations: operations,
        })
    }
}

impl<F: File> Drop for Entry<F> {
    fn drop(&mut self) {
        // SAFETY: By the invariant this is a file. The call waits for running callbacks.
        unsafe { bindings::rst_proc_remove(self.entry.as_ptr()) };
    }
}

/// # Safety
///
/// Only procfs may call this, to open the file of an `Entry<F>`.
unsafe extern "C" fn open<F: File>(inode: *mut bindings::inode, raw: *mut bindings::file) -> c_int {
    // SAFETY: The inode's data is the `F`, which stays until every descriptor has been released.
    unsafe { Operations::<F>::open(bindings::rst_proc_data(inode), raw) }
}
