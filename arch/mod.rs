// SPDX-License-Identifier: GPL-2.0

//! What depends on the architecture: the trampoline, where stacks lie, and unwinding them.
//!
//! `x86_64` and `arm64` provide the same items, and `this` is the one that is built.

#[cfg(with_sleep)]
pub(crate) mod backtrace;
mod bindings;
pub(crate) mod call_cache;
pub(crate) mod frame_marks;
pub(crate) mod hook;
pub(crate) mod irq_stack;
pub(crate) mod layout;
pub(crate) mod stack_marks;

#[cfg(CONFIG_ARM64)]
mod arm64;
#[cfg(CONFIG_ARM64)]
use arm64 as this;

#[cfg(CONFIG_X86_64)]
mod x86_64;
#[cfg(CONFIG_X86_64)]
use x86_64 as this;

#[cfg(with_sleep)]
pub(crate) use this::follows_unmask;
pub(crate) use this::{has_hook, text_origin, Unwinder, LAYOUT};

use crate::kapi::{
    kallsyms::{NameBuffer, Style},
    task::{self, THREAD_SIZE},
    trace::ftrace::Entry,
};
use core::{marker::PhantomData, ptr};
use layout::WORD;

/// What ftrace and function_graph add to the tracer's own use of the stack.
const ROOM_FOR_FTRACE: usize = 1024;

/// The kinds of stack. Each has its own records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StackKind {
    Task,
    Irq,
}

/// Where a call instruction goes.
#[derive(Clone, Copy)]
pub(crate) enum Callee {
    At(usize),
    Indirect,
}

/// The entry into a traced function, seen from the hook that it called.
///
/// # Invariants
///
/// For `'hook`, the running code was called from this entry, through our trampoline or ftrace's.
/// `position` is the stack pointer after the entry's call of that trampoline, and `task_stack` is the
/// lowest address of `current`'s stack.
#[derive(Clone, Copy)]
pub(crate) struct Call<'hook> {
    address: usize,
    caller: usize,
    position: usize,
    task_stack: usize,
    through_ftrace: bool,
    masked_interrupts: bool,
    /// The pointer keeps a call from being sent to, or shared with, another thread.
    _on_this_stack: PhantomData<&'hook *mut ()>,
}

impl<'hook> Call<'hook> {
    /// # Safety
    ///
    /// For `'hook`, the running code was called by our trampoline, which was entered with the stack
    /// pointer at `position`. `task_stack` is the lowest address of `current`'s stack.
    #[inline]
    unsafe fn from_trampoline(position: usize, task_stack: usize) -> Self {
        // SAFETY: Both offsets are those of words that were pushed on the way into the trampoline.
        let word = |offset| unsafe { read_word(position.wrapping_add_signed(offset)) };
        // INVARIANT: The caller guarantees it.
        Self {
            address: word(this::ADDRESS_OFFSET),
            caller: word(this::CALLER_OFFSET),
            position,
            task_stack,
            through_ftrace: false,
            masked_interrupts: false,
            _on_this_stack: PhantomData,
        }
    }

    fn from_ftrace(entry: &'hook Entry) -> Self {
        // INVARIANT: `entry` is the running call. Its stack pointer is from before the site's call.
        Self {
            address: Self::address_of(entry),
            caller: entry.caller(),
            position: entry.stack_pointer().wrapping_sub(LAYOUT.size_at_entry()),
            task_stack: task::current_stack(),
            through_ftrace: true,
            masked_interrupts: false,
            _on_this_stack: PhantomData,
        }
    }

    /// Returns [`Call::address`] for a callback that has no trampoline of ours.
    pub(crate) fn address_of(entry: &Entry) -> usize {
        entry.site().wrapping_add(this::CALL_SIZE)
    }

    /// Returns the address in the traced function to which the hook returns.
    pub(crate) fn address(&self) -> usize {
        self.address
    }

    /// Returns the traced function's return address. After a tail call, it is in the caller's caller.
    pub(crate) fn caller(&self) -> usize {
        self.caller
    }

    /// Returns whether ftrace passed the call on, because another tracer shares the function.
    pub(crate) fn is_through_ftrace(&self) -> bool {
        self.through_ftrace
    }

    /// Returns whether interrupts are off only because the trampoline has masked them.
    pub(crate) fn masked_interrupts(&self) -> bool {
        self.masked_interrupts
    }

    /// Returns whether the module entered the slow path itself, through `rst_own_call()`.
    #[inline]
    fn is_own(&self) -> bool {
        self.address == bindings::rst_own_call_return as *const () as usize
    }

    /// Returns roughly where the hook's frames start, since the first of them holds this value.
    fn hook_position(&self) -> usize {
        ptr::from_ref(self) as usize
    }

    /// Returns whether the stack that the hook is on has room for work that takes `bytes`.
    ///
    /// Where ftrace passed the call on, its frames and the other tracer's come on top for each
    /// function that the work calls.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        let others = if self.through_ftrace {
            ROOM_FOR_FTRACE
        } else {
            0
        };
        let here = self.hook_position();
        let room = match irq_stack::top().map(|top| top.wrapping_sub(here)) {
            Some(depth @ ..=irq_stack::SIZE) => irq_stack::SIZE - depth,
            _ => here % THREAD_SIZE,
        };
        room >= bytes.saturating_add(others)
    }

    /// Finds the stack that the call is on, if that is the task's or this CPU's interrupt stack.
    #[inline]
    pub(crate) fn on_stack(&self) -> Option<(StackKind, OnStack<'_>)> {
        match self.on_task_stack() {
            Some(stack) => Some((StackKind::Task, stack)),
            // SAFETY: An interrupt stack is `THREAD_SIZE` bytes, and is never freed.
            None => Some((StackKind::Irq, unsafe {
                OnStack::new(self, irq_stack::top()?)
            }?)),
        }
    }

    #[inline]
    fn on_task_stack(&self) -> Option<OnStack<'_>> {
        // SAFETY: By the invariant that is the top of the running task's stack.
        unsafe { OnStack::new(self, self.task_stack.wrapping_add(THREAD_SIZE)) }
    }

    /// Returns the depth that the call has if it is on the stack of some other task.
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
/// The [`THREAD_SIZE`] bytes below `top` are a stack that stays mapped for `'a`. The position of
/// `call` is in that stack, `depth` bytes below `top`.
pub(crate) struct OnStack<'a> {
    call: &'a Call<'a>,
    top: usize,
    depth: usize,
}

impl<'a> OnStack<'a> {
    /// Fails if `call` is not on the stack that ends at `top`.
    ///
    /// # Safety
    ///
    /// The [`THREAD_SIZE`] bytes below `top` are a stack that stays mapped for `'a`.
    #[inline]
    unsafe fn new(call: &'a Call<'a>, top: usize) -> Option<Self> {
        let depth = top.wrapping_sub(call.position);
        // INVARIANT: The caller guarantees the stack, and the depth is checked here.
        (depth <= THREAD_SIZE).then_some(Self { call, top, depth })
    }

    pub(crate) fn call(&self) -> &Call<'a> {
        self.call
    }

    /// Returns the bytes in use, without the tracer's.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Returns the depth of `address`, which exceeds the stack's size if it is not in the stack.
    fn depth_of(&self, address: usize) -> usize {
        self.top.wrapping_sub(address)
    }

    /// Reads the word at `depth`, modulo the stack's size, as a return address. It may be unused.
    #[inline]
    pub(crate) fn any_word(&self, depth: usize) -> usize {
        let offset = depth.wrapping_neg() & (THREAD_SIZE - WORD);
        let bottom = self.top.wrapping_sub(THREAD_SIZE);
        // SAFETY: By the invariant that is a stack, and the mask keeps the word aligned and within it.
        this::plain_address(unsafe { read_word(bottom.wrapping_add(offset)) })
    }

    /// Returns the depth of a return address that belongs to the row at `depth`.
    pub(crate) fn return_slot(&self, depth: usize) -> usize {
        this::return_slot(self, depth)
    }

    /// Reads the word at `depth` as a return address.
    pub(crate) fn return_address(&self, depth: usize) -> usize {
        this::plain_address(self.word(depth))
    }

    /// Returns the word at `depth`, or 0 if that is outside the part in use.
    #[inline]
    fn word(&self, depth: usize) -> usize {
        let depth = depth & !(WORD - 1);
        // Where a call pushes nothing, the trampoline has stored the return address one word lower.
        if depth.wrapping_sub(1) >= self.depth.wrapping_add(WORD - LAYOUT.size_at_entry()) {
            return 0;
        }
        // SAFETY: The word is aligned. By the invariant it is in the stack above the call's position,
        // or is the first that the trampoline pushed.
        unsafe { read_word(self.top.wrapping_sub(depth)) }
    }
}

/// Takes a word from a stack for a return address, and returns that address and the call's target.
///
/// Fails unless the word points just behind what looks like a call instruction.
pub(crate) fn as_return_address(word: usize, names: &mut NameBuffer) -> Option<(usize, Callee)> {
    let address = this::plain_address(word);
    // Bit 55 tells the kernel's addresses from user space's, even if they are signed.
    let may_be_text = word >> 55 & 1 != 0 && address.wrapping_sub(text_origin()) >> 32 == 0;
    // Only an address that has a symbol is read, since any other may be a device's register.
    if !may_be_text || names.name(address, Style::Function).starts_with(b"0x") {
        return None;
    }
    Some((address, this::callee_before(address)?))
}

/// Returns whether `address` is in `trampoline.S`, through which every call reaches the hook.
pub(crate) fn is_in_trampoline(address: usize) -> bool {
    let first = bindings::rst_pass_shared_call as *const () as usize;
    (first..=bindings::rst_trampoline_last as *const () as usize).contains(&address)
}

/// Reads a word that C owns, and that may be in a sanitizer's redzone.
///
/// # Safety
///
/// `address` is that of an aligned word that stays mapped during the call.
#[inline]
unsafe fn read_word(address: usize) -> usize {
    if cfg!(any(CONFIG_KASAN, CONFIG_KMSAN)) {
        // SAFETY: The caller guarantees the address.
        unsafe { bindings::rst_read_stack_word(address) }
    } else {
        // SAFETY: The caller guarantees the address. The read is volatile because C may write there.
        unsafe { (address as *const usize).read_volatile() }
    }
}
