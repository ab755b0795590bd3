// SPDX-License-Identifier: GPL-2.0

//! `ftrace_ops`, and ftrace's matching of function names.

use crate::kapi::{bindings, compat::c_str_ptr};
use core::{ffi::CStr, mem::MaybeUninit, ptr};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// A call site follows at most a landing pad and an instruction that saves the link register.
pub(crate) const MAX_SITE_OFFSET: usize = 8;

/// A traced function that is being entered.
///
/// # Invariants
///
/// It describes the call that is running this callback, and `registers` is ftrace's for it.
pub(crate) struct Entry {
    site: usize,
    caller: usize,
    registers: *mut bindings::ftrace_regs,
}

impl Entry {
    /// The address of the patched instruction.
    pub(crate) fn site(&self) -> usize {
        self.site
    }

    /// Where the function returns to.
    pub(crate) fn caller(&self) -> usize {
        self.caller
    }

    /// The stack pointer at the function's first instruction.
    pub(crate) fn stack_pointer(&self) -> usize {
        // SAFETY: With `CONFIG_DYNAMIC_FTRACE_WITH_ARGS`, every callback gets these registers.
        unsafe { bindings::rst_ftrace_stack_pointer(self.registers) }
    }
}

/// What ftrace calls, in any context, and again from within whatever it calls itself.
pub(crate) trait Callback: Send + Sync + 'static {
    fn called(&self, entry: &Entry);
}

/// An `ftrace_ops` at a fixed address, whose filter is freed with it.
struct RawOps(KBox<Opaque<bindings::ftrace_ops>>);

impl RawOps {
    fn new() -> Result<Self> {
        // SAFETY: ftrace expects a new `ftrace_ops` to be zeroed.
        let ops = unsafe { MaybeUninit::zeroed().assume_init() };
        Ok(Self(KBox::new(Opaque::new(ops), GFP_KERNEL)?))
    }

    fn get(&self) -> *mut bindings::ftrace_ops {
        self.0.get()
    }

    /// Adds what a glob matches to the filter, and returns the number of its sites.
    fn add_matches(&mut self, pattern: &[u8]) -> Result<usize> {
        let len = i32::try_from(pattern.len()).map_err(|_| EINVAL)?;
        let mut text = c_string(pattern)?;
        // SAFETY: The ops is valid, and `text` is a C string of `len` bytes that ftrace may change.
        to_result(unsafe { bindings::ftrace_set_filter(self.get(), text.as_mut_ptr(), len, 0) })?;
        // SAFETY: That call initialised the ops, and nothing else is changing its filter.
        let count = unsafe { bindings::rst_ftrace_filter_sites(self.get(), ptr::null_mut(), 0) };
        usize::try_from(count).map_err(|_| EIO)
    }

    /// Replaces the filter with the call sites at, or of the functions at, these addresses.
    fn set_sites(&mut self, sites: &[usize]) -> Result {
        let count = u32::try_from(sites.len()).map_err(|_| E2BIG)?;
        // SAFETY: The ops is valid. ftrace only reads the `count` addresses, and checks each.
        to_result(unsafe {
            bindings::ftrace_set_filter_ips(self.get(), sites.as_ptr().cast_mut(), count, 0, 1)
        })
    }

    /// Fills `sites` with those of the filter. Fails with `EIO` unless it has exactly that many.
    ///
    /// # Safety
    ///
    /// The ops has been given a filter, which is when ftrace initialises it.
    unsafe fn read_sites(&self, sites: &mut [usize]) -> Result {
        // SAFETY: The ops is initialised, nothing is changing its filter, and `sites` has that room.
        let count = unsafe {
            bindings::rst_ftrace_filter_sites(self.get(), sites.as_mut_ptr(), sites.len())
        };
        (usize::try_from(count) == Ok(sites.len()))
            .then_some(())
            .ok_or(EIO)
    }
}

impl Drop for RawOps {
    fn drop(&mut self) {
        // SAFETY: The ops is valid, and its owner has unregistered it.
        unsafe { bindings::ftrace_free_filter(self.get()) };
    }
}

/// Whether an ops is to be registered with ftrace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpsState {
    Off,
    On,
}

impl OpsState {
    pub(crate) fn on_if(condition: bool) -> Self {
        if condition {
            Self::On
        } else {
            Self::Off
        }
    }
}

/// A callback that can be turned on and off, and is off once dropped.
///
/// # Invariants
///
/// `raw.private` points to `*callback`. `state` says whether ftrace has `raw`.
pub(crate) struct Ops<T: Callback> {
    raw: RawOps,
    callback: KBox<T>,
    state: OpsState,
}

// SAFETY: ftrace does its own locking, so any thread may use the ops.
unsafe impl<T: Callback> Send for Ops<T> {}
// SAFETY: A shared reference gives access only to `T`, which is `Sync`.
unsafe impl<T: Callback> Sync for Ops<T> {}

impl<T: Callback> Ops<T> {
    /// Starts off, with every function selected.
    pub(crate) fn new(callback: T) -> Result<Self> {
        let raw = RawOps::new()?;
        let callback = KBox::new(callback, GFP_KERNEL)?;
        // SAFETY: The ops is valid, and nothing else uses it yet.
        unsafe {
            (*raw.get()).func = Some(Self::call);
            (*raw.get()).private = ptr::from_ref::<T>(&callback).cast_mut().cast();
        }
        // INVARIANT: `private` was set above.
        Ok(Self {
            raw,
            callback,
            state: OpsState::Off,
        })
    }

    /// The callback stays at this address until the ops has been dropped.
    pub(crate) fn callback(&self) -> &T {
        &self.callback
    }

    /// Has functions that no other ops traces call `address` instead of ftrace.
    ///
    /// # Safety
    ///
    /// The ops is off, and `address` is code that follows this architecture's convention for a
    /// patched call site and may run whenever the ops is on.
    pub(crate) unsafe fn set_trampoline(&mut self, address: usize) {
        // SAFETY: The ops is valid, and ftrace does not use it while it is off.
        unsafe { (*self.raw.get()).trampoline = address };
    }

    /// Has ftrace jump straight to `address` for call sites that are out of the trampoline's reach.
    ///
    /// # Safety
    ///
    /// As for [`Self::set_trampoline`], and `address` is a landing pad for an indirect branch.
    #[cfg(all(CONFIG_ARM64, CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS))]
    pub(crate) unsafe fn set_far_trampoline(&mut self, address: usize) {
        // SAFETY: The ops is valid and off. Without `FTRACE_OPS_FL_DIRECT`, only ftrace_caller reads
        // this, and only for a site that has no other ops.
        unsafe { (*self.raw.get()).direct_call = address };
    }

    /// Has ftrace refuse to clear `kernel.ftrace_enabled` while the ops is on, and to turn the ops
    /// on while that is clear, both with `EBUSY`. Fails with `EINVAL` if the ops is on already.
    pub(crate) fn make_permanent(&mut self) -> Result {
        if self.state == OpsState::On {
            return Err(EINVAL);
        }
        // SAFETY: The ops is valid, and ftrace does not use it while it is off.
        unsafe { (*self.raw.get()).flags |= bindings::RST_FTRACE_PERMANENT };
        Ok(())
    }

    pub(crate) fn state(&self) -> OpsState {
        self.state
    }

    /// Selects call sites in one step, and leaves the ops in `state`.
    ///
    /// No sites at all means every function, so an ops that is to be off goes off first.
    pub(crate) fn select(&mut self, sites: &[usize], state: OpsState) -> Result {
        if state == OpsState::Off {
            self.set_state(state)?;
        }
        self.raw.set_sites(sites)?;
        self.set_state(state)
    }

    /// Once this has turned the ops off, no CPU is in the callback or the trampoline.
    pub(crate) fn set_state(&mut self, state: OpsState) -> Result {
        if state != self.state {
            // SAFETY: The ops is valid, in the opposite state, and outlives its registration.
            to_result(unsafe {
                if state == OpsState::On {
                    bindings::register_ftrace_function(self.raw.get())
                } else {
                    bindings::unregister_ftrace_function(self.raw.get())
                }
            })?;
            // INVARIANT: The call succeeded.
            self.state = state;
        }
        Ok(())
    }

    /// Never returns if ftrace has shut itself down after a bug.
    ///
    /// ftrace then leaves the kernel's text as it is. Calls still arrive, so nothing may be freed.
    pub(crate) fn turn_off_or_hang(&mut self) {
        if self.set_state(OpsState::Off).is_err() {
            pr_crit!("ftrace is dead and cannot let go of this module; reboot\n");
            loop {
                // SAFETY: It has no requirement that memory safety depends on.
                unsafe { bindings::rst_sleep_idle() };
            }
        }
    }

    /// # Safety
    ///
    /// Only ftrace may call this, for the ops made in [`Self::new`].
    unsafe extern "C" fn call(
        site: usize,
        caller: usize,
        ops: *mut bindings::ftrace_ops,
        registers: *mut bindings::ftrace_regs,
    ) {
        // SAFETY: By the invariant `private` is a `T`, which outlives the registration.
        let callback = unsafe { &*(*ops).private.cast::<T>() };
        // INVARIANT: These are the arguments of the running callback.
        callback.called(&Entry {
            site,
            caller,
            registers,
        });
    }
}

impl<T: Callback> Drop for Ops<T> {
    fn drop(&mut self) {
        self.turn_off_or_hang();
    }
}

/// The call sites of the functions that match a glob, in no order.
///
/// Fails with `EINVAL` if there are none.
pub(crate) fn matching_sites(pattern: &[u8]) -> Result<KVVec<usize>> {
    // ftrace would take this as a removal.
    if pattern.starts_with(b"!") {
        return Err(EINVAL);
    }
    let mut scratch = RawOps::new()?;
    let mut count = scratch.add_matches(pattern)?;
    // Out of memory, ftrace stops halfway and reports success. A second pass adds the rest.
    // SAFETY: This only reads the running task's state.
    if unsafe { bindings::rst_small_allocations_can_fail() } {
        count = scratch.add_matches(pattern)?;
    }
    if count == 0 {
        return Err(ENOMEM);
    }

    let mut sites = KVVec::from_elem(0, count, GFP_KERNEL)?;
    // SAFETY: The ops was given a filter above.
    unsafe { scratch.read_sites(&mut sites) }?;
    Ok(sites)
}

/// Fails unless a filter of known functions reads back as their call sites.
///
/// That shows that `helpers/ftrace.c` has this kernel's layout of ftrace's private hash table.
pub(crate) fn check_filter_layout() -> Result {
    // SAFETY: This only takes addresses.
    let functions = unsafe { bindings::rst_ftrace_known_functions() }.addresses;
    let mut scratch = RawOps::new()?;
    match scratch.set_sites(&functions) {
        // ftrace has shut itself down, and will make no filter for us to read.
        Err(ENODEV) => return Ok(()),
        result => result?,
    }
    let mut sites = functions.map(|_| 0);
    // SAFETY: The ops was given a filter above.
    let read = unsafe { scratch.read_sites(&mut sites) };
    let has_site = |function: &usize| {
        let is_its_site = |site: &usize| site.wrapping_sub(*function) <= MAX_SITE_OFFSET;
        sites.iter().any(is_its_site)
    };
    if read.is_err() || !functions.iter().all(has_site) {
        pr_err!("this kernel's ftrace has a filter layout that the module does not know\n");
        return Err(ENOEXEC);
    }
    Ok(())
}

/// Whether `site` was freed with the kernel's `__init` code, which a built-in tracer outlives.
pub(crate) fn is_freed_init_text(site: usize) -> bool {
    // SAFETY: This only compares addresses.
    unsafe { bindings::rst_is_freed_boot_text(site) }
}

/// A shell-style pattern, as ftrace's filters take them.
pub(crate) struct Glob(KVec<u8>);

impl Glob {
    pub(crate) fn new(pattern: &[u8]) -> Result<Self> {
        c_string(pattern).map(Self)
    }

    /// This allocates nothing and is not traced, so it suits a hook.
    pub(crate) fn matches(&self, text: &CStr) -> bool {
        // SAFETY: Both are C strings.
        unsafe { bindings::glob_match(self.0.as_ptr(), c_str_ptr(text)) }
    }
}

fn c_string(text: &[u8]) -> Result<KVec<u8>> {
    if text.contains(&0) {
        return Err(EINVAL);
    }
    let mut copy = KVec::with_capacity(text.len() + 1, GFP_KERNEL)?;
    copy.extend_from_slice(text, GFP_KERNEL)?;
    copy.push(0, GFP_KERNEL)?;
    Ok(copy)
}
