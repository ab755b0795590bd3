// SPDX-License-Identifier: GPL-2.0

//! Text files.
//!
//! A read at offset 0 renders the whole text, and later reads are served from that copy. So a
//! reader sees one snapshot, however small its reads, and no lock is held between them.

use super::{poll::Events, text::Text};
use crate::kapi::{
    bindings,
    compat::user_slice,
    module::{self, State},
};
use core::{
    mem::{ManuallyDrop, MaybeUninit},
    ops::Deref,
};
use kernel::{
    error::{from_result, to_result},
    ffi::{c_char, c_int, c_void},
    new_mutex,
    prelude::*,
    sync::Mutex,
    uaccess::UserSliceReader,
};

/// How a file was opened.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) write: bool,
    pub(crate) truncate: bool,
}

/// The behaviour of a file. All methods run in process context.
pub(crate) trait File: Send + Sync + 'static {
    /// The state of each open descriptor.
    type Open: Send + Unpin;

    fn open(&self, access: Access) -> Result<Self::Open>;

    fn show(&self, open: &mut Self::Open, out: &mut Text) -> Result;

    /// As much of `input` as this reads counts as written.
    fn write(&self, open: &mut Self::Open, input: &mut UserSliceReader) -> Result;

    /// Handles an `ioctl` with a plain number. Only files in `/proc` get these.
    fn ioctl(&self, _open: &mut Self::Open, _request: u32, _argument: usize) -> Result<i32> {
        Err(ENOTTY)
    }

    /// Runs at the last close.
    fn release(&self, _open: &mut Self::Open) {}

    /// What makes `poll` report `POLLPRI`, until the file is next read from its start.
    fn events(&self) -> Option<&Events> {
        None
    }
}

/// What changes as a descriptor is used.
struct DescriptorState<F: File> {
    open: F::Open,
    text: Option<Text>,
    events_seen: u32,
}

/// What `file->private_data` points to, from a successful open until the release.
#[pin_data]
struct Descriptor<F: File> {
    /// Valid until the release, by the requirements of [`Operations::open`].
    file: *const F,
    #[pin]
    state: Mutex<DescriptorState<F>>,
}

/// What open descriptors point to, in a file system that does not close them when a file is removed.
///
/// Each descriptor pins the module, so none is open while the module loads or unloads. Dropped at
/// any other time, this leaks its contents.
pub(super) struct FreedOnUnload<T>(ManuallyDrop<T>);

impl<T> FreedOnUnload<T> {
    pub(super) fn new(contents: T) -> Self {
        Self(ManuallyDrop::new(contents))
    }
}

impl<T> Deref for FreedOnUnload<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for FreedOnUnload<T> {
    fn drop(&mut self) {
        if module::state() != State::Live {
            // SAFETY: The contents are not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

/// A file and its C operations, for a file system to register.
pub(super) struct Operations<F: File> {
    pub(super) table: bindings::file_operations,
    pub(super) file: F,
}

// SAFETY: `table` is never written to, and points only at functions and at the module.
unsafe impl<F: File> Send for Operations<F> {}
// SAFETY: As above.
unsafe impl<F: File> Sync for Operations<F> {}

type OpenCallback = unsafe extern "C" fn(*mut bindings::inode, *mut bindings::file) -> c_int;

impl<F: File> Operations<F> {
    /// `open` finds the `F` where its file system keeps it, and calls [`Self::open`].
    pub(super) fn new(file: F, open: OpenCallback) -> Self {
        let table = bindings::file_operations {
            // SAFETY: This only returns an address.
            owner: unsafe { bindings::rst_this_module() },
            open: Some(open),
            read: Some(Self::read),
            write: Some(Self::write),
            poll: Some(Self::poll),
            llseek: Some(bindings::default_llseek),
            release: Some(Self::release),
            // SAFETY: The other members are optional pointers and flags.
            ..unsafe { MaybeUninit::zeroed().assume_init() }
        };
        Self { table, file }
    }

    /// # Safety
    ///
    /// `raw` is being opened with these operations. `file` is a valid `F` now and, if the module
    /// has finished loading, until `raw` is released.
    pub(super) unsafe fn open(file: *const c_void, raw: *mut bindings::file) -> c_int {
        from_result(|| {
            // A load that fails frees the module whether or not a file has pinned it.
            if module::state() == State::Coming {
                return Err(EAGAIN);
            }
            // SAFETY: This is process context.
            to_result(unsafe { bindings::rst_tracefs_locked_down() })?;

            // SAFETY: The caller passes a valid `file` and `raw`.
            let (file, write, truncate) = unsafe {
                (
                    &*file.cast::<F>(),
                    bindings::rst_file_is_writable(raw),
                    bindings::rst_file_truncates(raw),
                )
            };
            let state = DescriptorState::<F> {
                open: file.open(Access { write, truncate })?,
                text: None,
                events_seen: file.events().map_or(0, Events::count),
            };
            let descriptor = KBox::pin_init(
                pin_init!(Descriptor::<F> { file, state <- new_mutex!(state) }),
                GFP_KERNEL,
            )?;
            // SAFETY: The descriptor is not moved: `release` drops it in place. Nothing else uses
            // `raw` before it is open.
            unsafe {
                (*raw).private_data = KBox::into_raw(Pin::into_inner_unchecked(descriptor)).cast();
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// [`Self::open`] succeeded for `raw`, which stays open for `'a`.
    unsafe fn descriptor<'a>(raw: *mut bindings::file) -> (&'a F, &'a Mutex<DescriptorState<F>>) {
        // SAFETY: `open` stored a `Descriptor<F>` there, whose `file` is valid.
        unsafe {
            let descriptor = &*(*raw).private_data.cast::<Descriptor<F>>();
            (&*descriptor.file, &descriptor.state)
        }
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::read`.
    unsafe extern "C" fn read(
        raw: *mut bindings::file,
        buffer: *mut c_char,
        len: usize,
        position: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: The VFS passes an open file of ours, and a position that only this call uses.
        let ((file, state), position) = unsafe { (Self::descriptor(raw), &mut *position) };
        from_result(|| {
            let offset = usize::try_from(*position).map_err(|_| EINVAL)?;
            let mut state = state.lock();
            let text = state.text_from(file, offset)?;
            let text = text.get(..len).unwrap_or(text);
            user_slice(buffer.cast(), len).writer().write_slice(text)?;
            *position += text.len() as bindings::loff_t;
            Ok(text.len() as isize)
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::write`.
    unsafe extern "C" fn write(
        raw: *mut bindings::file,
        buffer: *const c_char,
        len: usize,
        _position: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: The VFS passes an open file of ours.
        let (file, state) = unsafe { Self::descriptor(raw) };
        let mut input = user_slice(buffer.cast_mut().cast(), len).reader();
        from_result(|| {
            file.write(&mut state.lock().open, &mut input)?;
            Ok((len - input.len()) as isize)
        })
    }

    /// # Safety
    ///
    /// Only procfs may call this, as `proc_ops::proc_ioctl`.
    pub(super) unsafe extern "C" fn ioctl(
        raw: *mut bindings::file,
        request: u32,
        argument: usize,
    ) -> isize {
        // SAFETY: procfs passes an open file of ours.
        let (file, state) = unsafe { Self::descriptor(raw) };
        from_result(|| Ok(file.ioctl(&mut state.lock().open, request, argument)? as isize))
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::poll`.
    unsafe extern "C" fn poll(
        raw: *mut bindings::file,
        table: *mut bindings::poll_table_struct,
    ) -> bindings::__poll_t {
        // SAFETY: The VFS passes an open file of ours.
        let (file, state) = unsafe { Self::descriptor(raw) };
        if let Some(events) = file.events() {
            // SAFETY: The VFS passes a valid or null `table`. `events` belongs to `file`, which
            // outlives `raw`.
            unsafe { events.wait(raw, table) };
            if events.count() != state.lock().events_seen {
                return bindings::RST_POLL_READY | bindings::RST_POLL_EVENT;
            }
        }
        bindings::RST_POLL_READY
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as `file_operations::release`.
    unsafe extern "C" fn release(_: *mut bindings::inode, raw: *mut bindings::file) -> c_int {
        // SAFETY: The VFS passes an open file of ours.
        let (file, state) = unsafe { Self::descriptor(raw) };
        file.release(&mut state.lock().open);
        // SAFETY: `open` leaked this box, and no call follows the release.
        drop(unsafe { KBox::from_raw((*raw).private_data.cast::<Descriptor<F>>()) });
        0
    }
}

impl<F: File> DescriptorState<F> {
    fn text_from(&mut self, file: &F, offset: usize) -> Result<&[u8]> {
        let text = match self.text.take() {
            Some(text) if offset != 0 => text,
            _ => {
                let mut text = Text::new();
                self.events_seen = file.events().map_or(0, Events::count);
                file.show(&mut self.open, &mut text)?;
                text
            }
        };
        let text = self.text.insert(text).as_bytes();
        Ok(text.get(offset..).unwrap_or(&[]))
    }
}
