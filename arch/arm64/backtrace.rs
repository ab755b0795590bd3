// SPDX-License-Identifier: GPL-2.0

//! Backtraces from a [`Cursor`], or from the kernel's own walk.

use super::{
    code::Interrupted,
    cursor::{save_running, Cursor},
    kernel_code, plain_address,
};
use crate::{
    arch::{
        backtrace::{Incomplete, SavedStack, Sink},
        bindings,
        layout::{Location, WORD},
    },
    kapi::{sync::cpu_local::HookGuard, task::TaskExt},
};
use core::ops::ControlFlow;

/// A walk by the kernel that comes to this many frames counts as incomplete.
const MAX_ADDRESSES: usize = 48;

/// Gives `sink` the backtrace of the running code, which starts with some of the caller's frames.
pub(crate) fn walk_running(_: &HookGuard, mut sink: impl Sink) -> Result<(), Incomplete> {
    let with_skipped_caller = |location: Location| {
        sink(location)?;
        let caller = (location.interrupted).then(|| skipped_caller(location.address));
        (caller.flatten()).map_or(ControlFlow::Continue(()), &mut sink)
    };
    feed(save_running(&mut [0; MAX_ADDRESSES]), with_skipped_caller)
}

/// Returns the caller of the code that the running interrupt stopped at `address`, if that code has no
/// frame record. A walk of the records then skips its caller.
fn skipped_caller(address: usize) -> Option<Location> {
    // SAFETY: This only reads the registers that the running interrupt saved, if there is one.
    let link = plain_address(unsafe { bindings::rst_interrupted_link(address) });
    let code = kernel_code();
    let is_unframed = || matches!(code.interrupted(address), Some(Interrupted::Unframed(_)));
    (code.follows_call(link) && is_unframed()).then(|| Location::after_call(link))
}

/// Gives `sink` the backtrace of a task that is off its CPU.
#[inline]
pub(in crate::arch) fn walk_saved(
    stack: SavedStack<'_>,
    sink: impl Sink,
) -> Result<(), Incomplete> {
    // The kernel's walk of another task leaves out scheduler functions such as `mutex_lock()`, so it
    // is used only where it has return addresses to restore.
    // SAFETY: The task is valid.
    if unsafe { bindings::rst_task_has_redirected_returns(stack.task().raw()) } {
        return walk_with_kernel(stack, sink);
    }
    walk_with_cursor(stack, sink).ok_or(Incomplete)
}

#[inline]
fn walk_with_cursor(stack: SavedStack<'_>, mut sink: impl Sink) -> Option<()> {
    // The saved record is that of `__switch_to()`, and points to that of `__schedule()`.
    let first = stack.word(stack.task().saved_frame())?;
    let mut cursor = Cursor::new(first, stack.bottom(), |address| stack.word(address));
    while !cursor.is_at_final_record() {
        let record = cursor.record();
        let location = match cursor.next_record()? {
            // From Linux 6.13, an exception's record is empty.
            0 => Location::interrupted_at(cursor.leave_exception()?),
            next => {
                cursor.move_to(next);
                Location::after_call(plain_address(stack.word(record.wrapping_add(WORD))?))
            }
        };
        if cursor.record() <= record {
            return None;
        }
        if sink(location).is_break() {
            break;
        }
    }
    Some(())
}

#[inline(never)]
fn walk_with_kernel(stack: SavedStack<'_>, sink: impl Sink) -> Result<(), Incomplete> {
    let (task, mut addresses) = (stack.task().raw(), [0; MAX_ADDRESSES]);
    // SAFETY: The task is valid, and the array has room for `MAX_ADDRESSES`.
    let count = unsafe {
        bindings::stack_trace_save_tsk(task, addresses.as_mut_ptr(), MAX_ADDRESSES as u32, 0)
    };
    feed(addresses.get(..count as usize).unwrap_or(&[]), sink)
}

/// Gives `sink` the result of the kernel's walk, which does not say where code was interrupted.
fn feed(addresses: &[usize], mut sink: impl Sink) -> Result<(), Incomplete> {
    for &address in addresses {
        let interrupted = !kernel_code().follows_call(address);
        if sink(Location {
            address,
            interrupted,
        })
        .is_break()
        {
            return Ok(());
        }
    }
    let is_whole = (1..MAX_ADDRESSES).contains(&addresses.len());
    is_whole.then_some(()).ok_or(Incomplete)
}
