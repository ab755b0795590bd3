// SPDX-License-Identifier: GPL-2.0

//! Allocation of tables that are too large to pass through the stack.

use super::compat::Zeroable;
use core::{mem::MaybeUninit, sync::atomic::AtomicU64};
use kernel::prelude::*;

/// Allocates a `T` that is all zeroes.
pub(crate) fn zeroed<T: Zeroable>() -> Result<KVBox<T>> {
    let memory = KVBox::<T>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
    // SAFETY: The memory is zeroed, which the bound on `T` says is a valid value.
    Ok(unsafe { memory.assume_init() })
}

/// An array that the hook reads without a lock.
pub(crate) type Words<const N: usize> = KVBox<[AtomicU64; N]>;

/// Allocates `N` atomic zeroes.
pub(crate) fn zeroed_words<const N: usize>() -> Result<Words<N>> {
    let memory = KVBox::<[AtomicU64; N]>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
    // SAFETY: The memory is zeroed, and `AtomicU64` has the valid values of `u64`.
    Ok(unsafe { memory.assume_init() })
}

/// Shortens `vector` to its first `len` items, if it has more.
fn truncate<T: Copy>(vector: &mut KVVec<T>, len: usize) {
    // `Vec::truncate` does not exist in Linux 6.12.
    let (items, old_len, capacity) = core::mem::replace(vector, KVVec::new()).into_raw_parts();
    // SAFETY: The parts are a vector's, apart from a length that is no greater. `T` needs no drop.
    *vector = unsafe { KVVec::from_raw_parts(items, len.min(old_len), capacity) };
}

/// Removes the items that `keep` refuses, and leaves the rest in order.
pub(crate) fn retain<T: Copy>(vector: &mut KVVec<T>, keep: impl Fn(T) -> bool) {
    let mut kept = 0;
    for index in 0..vector.len() {
        if vector.get(index).is_some_and(|&item| keep(item)) {
            vector.swap(kept, index);
            kept += 1;
        }
    }
    truncate(vector, kept);
}

pub(crate) type Boxed<T> = KBox<T>;

/// Makes a default value, unless there is no memory for it.
pub(crate) fn boxed<T: Default>() -> Option<Boxed<T>> {
    /// This is out of line so that the value is not on the stack during the allocation.
    #[inline(never)]
    fn fill<T: Default>(memory: KBox<MaybeUninit<T>>) -> KBox<T> {
        KBox::write(memory, T::default())
    }

    KBox::new_uninit(GFP_KERNEL).ok().map(fill)
}

/// A table whose length never changes.
pub(crate) type Array<T> = KVVec<T>;

/// Makes `len` items, unless there is no memory for them.
pub(crate) fn array<T>(len: usize, item: impl FnMut() -> T) -> Option<Array<T>> {
    /// This is out of line so that no item is on the stack during the allocation.
    #[inline(never)]
    fn fill<T>(items: &mut Array<T>, len: usize, mut item: impl FnMut() -> T) -> Option<()> {
        (0..len).try_for_each(|_| items.push(item(), GFP_KERNEL).ok())
    }

    let mut items = KVVec::with_capacity(len, GFP_KERNEL).ok()?;
    fill(&mut items, len, item).map(|()| items)
}

/// The bytes of memory that the kernel manages.
pub(crate) fn memory_size() -> usize {
    // SAFETY: This only reads a variable.
    unsafe { super::bindings::rst_memory_size() }
}
