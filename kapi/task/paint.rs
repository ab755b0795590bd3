// SPDX-License-Identifier: GPL-2.0

//! Peaks of stack use, from how much of a stack is still as it was allocated or painted.
//!
//! A stack starts out as zeroes, apart from the end marker in its lowest word. Painting overwrites
//! its unused part, with one value where it has never been touched and with another where it has. So
//! it shows both its thread's peak since then and that of its whole life.

use super::{current_stack, TaskExt, THREAD_SIZE};
use crate::kapi::bindings;
use core::{marker::PhantomData, mem::size_of, ops::Range};
use kernel::{prelude::*, task::Task};

const WORD: usize = size_of::<usize>();
const WORDS: usize = THREAD_SIZE / WORD;

/// With that option the kernel looks for the zeroes itself, and warns if they are gone.
const UNTOUCHED: usize = if cfg!(CONFIG_DEBUG_STACK_USAGE) {
    0
} else {
    0x5ca1_ab1e_0ddb_a115
};
const TOUCHED: usize = 0x5ca1_ab1e_c0ff_ee17;

/// A kernel that erases its stacks erases the peaks with them.
pub(crate) const HAS_PEAKS: bool = !cfg!(any(CONFIG_GCC_PLUGIN_STACKLEAK, CONFIG_KSTACK_ERASE));

/// Which stacks of tasks are painted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Painted {
    AllStacks,
    /// A new thread keeps its zeroes. That makes a fork cheaper, but hides the zeroes that it writes,
    /// and some small numbers below its deepest call.
    OldStacks,
}

/// Paints part of a stack as touched before, but not since.
///
/// # Safety
///
/// `range` is whole words of a stack, which nothing is using.
pub(crate) unsafe fn fill(range: Range<usize>) {
    // SAFETY: By the function's requirements.
    unsafe { bindings::rst_fill_words(range.start as *mut _, range.end as *mut _, TOUCHED) };
}

/// The words of a stack, or of a copy of one, without the end marker.
///
/// # Invariants
///
/// They can be read for `'a`.
struct Words<'a>(Range<*const usize>, PhantomData<&'a usize>);

impl<'a> Words<'a> {
    fn of_slice(words: &'a [usize]) -> Self {
        // INVARIANT: The slice is borrowed.
        Self(words.as_ptr_range(), PhantomData)
    }

    /// # Safety
    ///
    /// `stack` is the lowest address of a task's stack, which is not freed for `'a`.
    unsafe fn of_task_stack(stack: usize) -> Self {
        let range = (stack + WORD) as *const usize..(stack + THREAD_SIZE) as *const usize;
        // INVARIANT: By the function's requirements.
        Self(range, PhantomData)
    }

    /// Leaves out the lowest words for as long as they are `value`.
    fn skip(&self, value: usize) -> Self {
        // SAFETY: By the invariant the words can be read.
        let start = unsafe { bindings::rst_skip_words(self.0.start, self.0.end, value) };
        // INVARIANT: The helper returns a pointer within the range, or its end.
        Self(start..self.0.end, PhantomData)
    }

    /// Leaves out most of the lowest zeroes, and no return address.
    fn skip_blank_blocks(&self) -> Self {
        // SAFETY: By the invariant the words can be read.
        let start = unsafe { bindings::rst_skip_blank_blocks(self.0.start, self.0.end) };
        // INVARIANT: The helper returns a pointer within the range, or its end.
        Self(start..self.0.end, PhantomData)
    }

    fn bytes(&self) -> usize {
        self.0.end as usize - self.0.start as usize
    }

    fn peak_since_painted(&self, painted: Painted) -> usize {
        let rest = match painted {
            Painted::AllStacks => self.skip(UNTOUCHED),
            Painted::OldStacks => self.skip_blank_blocks().skip(0).skip(UNTOUCHED),
        };
        rest.skip(TOUCHED).bytes()
    }

    fn lifetime_peak(&self) -> usize {
        // A stack that has been painted has no zeroes at its end, unless they are the paint.
        match self.skip(0) {
            rest if rest.0 == self.0 => self.skip(UNTOUCHED).bytes(),
            rest => rest.bytes(),
        }
    }
}

/// The running task's peak since its stack was painted.
pub(crate) fn current_peak(painted: Painted) -> usize {
    // SAFETY: A task keeps its stack while it runs.
    unsafe { Words::of_task_stack(current_stack()) }.peak_since_painted(painted)
}

/// The running task's peak in its whole life.
pub(crate) fn current_lifetime_peak() -> usize {
    // SAFETY: A task keeps its stack while it runs.
    unsafe { Words::of_task_stack(current_stack()) }.lifetime_peak()
}

/// A task that is about to get this CPU.
///
/// # Invariants
///
/// It is off every CPU for `'a`, and has not died.
pub(crate) struct NextTask<'a>(&'a Task, PhantomData<*mut ()>);

impl<'a> NextTask<'a> {
    /// # Safety
    ///
    /// `task` is off every CPU for `'a`, and has not died.
    pub(in crate::kapi) unsafe fn new(task: &'a Task) -> Self {
        Self(task, PhantomData)
    }

    pub(crate) fn task(&self) -> &'a Task {
        self.0
    }

    /// Paints the part of its stack that it is not using.
    pub(crate) fn paint(&self, painted: Painted) {
        let task = self.0.raw();
        // SAFETY: The task is valid.
        let (stack, in_use, has_run) = unsafe {
            (
                bindings::rst_task_stack(task),
                bindings::rst_saved_stack_pointer(task),
                bindings::rst_task_has_been_switched_out(task),
            )
        };
        let is_left_blank = !has_run && painted == Painted::OldStacks;
        if is_left_blank || !(stack + WORD..=stack + THREAD_SIZE).contains(&in_use) {
            return;
        }
        // SAFETY: By the invariant the task has not died, so it keeps its stack.
        let words = unsafe { Words::of_task_stack(stack) };
        let touched = match has_run {
            true => in_use.min(stack + THREAD_SIZE - words.lifetime_peak()),
            false => in_use,
        };
        // SAFETY: By the invariant nothing uses the words between the end marker and `in_use`.
        unsafe {
            if UNTOUCHED != 0 {
                bindings::rst_fill_words(words.0.start.cast_mut(), touched as *mut _, UNTOUCHED);
            }
            fill(touched..in_use);
        }
    }
}

/// What a stack held at some moment, the top last.
#[derive(Zeroable)]
pub(crate) struct StackCopy {
    words: [usize; WORDS],
}

impl StackCopy {
    /// Copies the stack of `task`. Fails once it is dead, unless it is still running.
    pub(crate) fn read_task(&mut self, task: &Task) -> Option<&Self> {
        // SAFETY: The task is valid, and there is room for a stack. If the task dies meanwhile, the
        // helper reads freed memory, but cannot fault and discards the copy.
        unsafe { bindings::rst_copy_task_stack(self.words.as_mut_ptr(), task.raw()) }
            .then_some(self)
    }

    /// Copies the top `range` of a stack, and returns its peak since it was painted.
    ///
    /// # Safety
    ///
    /// `range` is part of a stack, and so not the memory of a device.
    pub(crate) unsafe fn read_painted(&mut self, range: Range<usize>) -> Option<usize> {
        let copy = self
            .words
            .get_mut(WORDS.checked_sub(range.len() / WORD)?..)?;
        // SAFETY: Reading a stack has no side effect, and `copy` has room for that many words.
        let is_read =
            unsafe { bindings::rst_copy_stack_words(copy.as_mut_ptr(), range.start, copy.len()) };
        is_read.then(|| Words::of_slice(copy).peak_since_painted(Painted::AllStacks))
    }

    fn without_end_marker(&self) -> Words<'_> {
        let [_end_marker, words @ ..] = &self.words;
        Words::of_slice(words)
    }

    /// For a task's stack, the peak since it was painted.
    pub(crate) fn peak(&self, painted: Painted) -> usize {
        self.without_end_marker().peak_since_painted(painted)
    }

    /// For a task's stack, the peak of its whole life.
    pub(crate) fn lifetime_peak(&self) -> usize {
        self.without_end_marker().lifetime_peak()
    }

    /// Each word up to `depth` with its own depth, the deepest first.
    pub(crate) fn words(&self, depth: usize) -> impl Iterator<Item = (usize, usize)> + '_ {
        let depths = (1..=WORDS).rev().map(|words| words * WORD);
        (depths.zip(self.words.iter().copied())).filter(move |&(own, _)| own <= depth)
    }

    /// Becomes a copy of `other`, without a temporary on the stack.
    pub(crate) fn copy_from(&mut self, other: &Self) {
        // With -Os, `copy_from_slice` keeps a panic that objtool does not know never to return.
        let pairs = self.words.iter_mut().zip(&other.words);
        pairs.for_each(|(to, from)| *to = *from);
    }
}
