// SPDX-License-Identifier: GPL-2.0

//! What depends on the architecture: the trampoline, where stacks lie, and unwinding them.
//!
//! Each architecture provides `LAYOUT`, `IRQ_STACK_SIZE`, `Unwinder`, `trampoline()`,
//! `irq_stack_top()`, `call_from_ftrace()`, `ignore_calls_below()`, `plain_address()` and
//! `return_slot()`.

pub(crate) mod backtrace;
pub(crate) mod hook;
pub(crate) mod layout;

#[cfg(CONFIG_ARM64)]
mod arm64;
#[cfg(CONFIG_ARM64)]
use arm64 as this;

#[cfg(CONFIG_X86_64)]
mod x86_64;
#[cfg(CONFIG_X86_64)]
use x86_64 as this;

pub(crate) use this::{Unwinder, LAYOUT};

use crate::kapi::{bindings, task::THREAD_SIZE};
use core::marker::PhantomData;
use layout::WORD;

/// What ftrace and function_graph add to the tracer's own use of the stack.
const ROOM_FOR_FTRACE: usize = 1024;

/// The entry into a traced function, seen from the hook that it called.
///
/// # Invariants
///
/// For `'hook`, the running code was called from this entry, whose stack position is `position`, and
/// `task_stack` is the lowest address of `current`'s stack.
#[derive(Clone, Copy)]
pub(crate) struct Call<'hook> {
    address: usize,
    position: usize,
    task_stack: usize,
    through_ftrace: bool,
    _on_this_stack: PhantomData<&'hook *mut ()>,
}

impl Call<'_> {
    /// [`Call::address`] for a callback that has no trampoline of ours.
    pub(crate) fn address_of(entry: &crate::kapi::ftrace::Entry) -> usize {
        this::call_from_ftrace(entry).address
    }

    /// Where the hook returns to, in the traced function.
    pub(crate) fn address(&self) -> usize {
        self.address
    }

    /// The call on the running task's own stack, if that is where it is.
    #[inline]
    pub(crate) fn on_task_stack(&self) -> Option<OnStack<'_>> {
        OnStack::new(self, self.task_stack.wrapping_add(THREAD_SIZE), THREAD_SIZE)
    }

    /// The call on this CPU's interrupt stack, if it is there and that stack is known.
    ///
    /// [`Unwinder::learn_irq_stack`] makes it known.
    #[inline]
    pub(crate) fn on_irq_stack(&self) -> Option<OnStack<'_>> {
        OnStack::new(self, this::irq_stack_top()?, this::IRQ_STACK_SIZE)
    }

    /// The word at `offset`, modulo the size, in the running task's stack, read as a return address.
    ///
    /// It need not be in use.
    #[inline]
    pub(crate) fn task_stack_word(&self, offset: usize) -> usize {
        // SAFETY: By the invariant `task_stack` starts `current`'s stack, and the mask keeps the
        // word aligned and within it.
        let word =
            unsafe { read_word(self.task_stack.wrapping_add(offset & (THREAD_SIZE - WORD))) };
        this::plain_address(word)
    }

    /// The depth that the call has if it is on the stack of some other task.
    ///
    /// For a few calls in a context switch, the stack is already that of the next task.
    pub(crate) fn depth_on_any_task_stack(&self) -> usize {
        THREAD_SIZE - self.position % THREAD_SIZE
    }
}

/// A call, and the stack that it is on.
///
/// # Invariants
///
/// The `depth` bytes below `top` are the live part of the stack above the hook.
pub(crate) struct OnStack<'a> {
    call: &'a Call<'a>,
    top: usize,
    depth: usize,
    size: usize,
}

impl<'a> OnStack<'a> {
    #[inline]
    fn new(call: &'a Call<'a>, top: usize, size: usize) -> Option<Self> {
        let depth = top.wrapping_sub(call.position);
        // INVARIANT: The callers pass a real stack, and the running call lies within it.
        (depth <= size).then_some(Self {
            call,
            top,
            depth,
            size,
        })
    }

    pub(crate) fn call(&self) -> &Call<'a> {
        self.call
    }

    /// The bytes in use, with none of the tracer's.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Whether there is room below the call for work that takes `bytes` from the trampoline.
    ///
    /// Where ftrace passed the call on, its frames and the other tracer's come on top, and again
    /// for each function that the work calls.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        let others = if self.call.through_ftrace {
            ROOM_FOR_FTRACE
        } else {
            0
        };
        self.size.saturating_sub(self.depth) >= bytes.saturating_add(others)
    }

    /// The depth of a return address that belongs to the row at `depth`.
    pub(crate) fn return_slot(&self, depth: usize) -> usize {
        this::return_slot(self, depth)
    }

    /// The word at `depth`, read as a return address.
    pub(crate) fn return_address(&self, depth: usize) -> usize {
        this::plain_address(self.word(depth))
    }

    /// The word at `depth`, or 0 if that is outside the part in use.
    #[inline]
    fn word(&self, depth: usize) -> usize {
        let depth = depth & !(WORD - 1);
        // Where a call pushes nothing, the trampoline has stored the return address one word lower.
        if depth.wrapping_sub(1) >= self.depth.wrapping_add(WORD - LAYOUT.size_at_entry()) {
            return 0;
        }
        // SAFETY: By the invariant this is an aligned word of a live stack.
        unsafe { read_word(self.top.wrapping_sub(depth)) }
    }
}

/// Whether `address` is in `trampoline.S`, through which every call reaches the hook.
fn is_in_trampoline(address: usize) -> bool {
    let first = bindings::rst_pass_shared_call as *const () as usize;
    (first..=bindings::rst_trampoline_last as *const () as usize).contains(&address)
}

/// # Safety
///
/// `address` is that of an aligned word in a stack that stays mapped during the call.
#[inline]
unsafe fn read_word(address: usize) -> usize {
    if cfg!(any(CONFIG_KASAN, CONFIG_KMSAN)) {
        // SAFETY: The caller vouches for it.
        unsafe { bindings::rst_read_stack_word(address) }
    } else {
        // SAFETY: As above. The read is volatile because the word belongs to C.
        unsafe { (address as *const usize).read_volatile() }
    }
}
