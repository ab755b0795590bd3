// SPDX-License-Identifier: GPL-2.0

//! Backtraces of tasks that are off their CPU and of their wakers, which fill and use the cache of
//! [`Rules`].

use super::rules::{Path, Rule, Rules, SLOTS};
use crate::{
    arch::{
        backtrace::{Incomplete, SavedStack, Sink},
        bindings::{self, unwind_state},
        irq_stack,
        layout::{Location, WORD},
        text_origin,
        x86_64::{
            backtrace::{location, start_in_schedule},
            cursor::{Cursor, Moved, Storage},
        },
    },
    kapi::{
        alloc::{zeroed_words, Words},
        sync::cpu_local::HookGuard,
        task::{self, TaskExt, THREAD_SIZE},
        trace::stacktrace_record::own_text,
    },
};
use core::{
    ops::{ControlFlow, Range},
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use kernel::{ffi::c_void, prelude::*};

/// Unwinds tasks that are off their CPU, and the code that wakes them.
pub(crate) struct Walker {
    rules: Rules<Words<SLOTS>>,
    own_text: Range<usize>,
    /// How far above the saved stack pointer the return address of `schedule()` last was.
    caller_distance: AtomicUsize,
}

/// Returns the position at which the frame of `__schedule()` starts.
#[inline]
fn schedule_frame(stack: SavedStack<'_>) -> usize {
    let rsp = (stack.task().saved_frame()).wrapping_add(bindings::RST_SWITCH_FRAME_SIZE);
    rsp.wrapping_sub(stack.bottom())
}

impl Path {
    /// Tells whether `stack` has the frames of the walk that made this path.
    ///
    /// This is out of line so that its loop has all the registers.
    #[inline(never)]
    pub(crate) fn matches(&self, stack: SavedStack<'_>) -> bool {
        let word = move |offset| stack.word_at_offset(offset);
        let bounds = (stack.bottom(), THREAD_SIZE);
        (self.is_repeated(schedule_frame(stack), bounds, word)).is_some()
    }
}

impl Walker {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            rules: Rules::new(zeroed_words()?),
            own_text: own_text(),
            caller_distance: AtomicUsize::new(0),
        })
    }

    /// Must be called when a module's text is freed, before other text gets its addresses.
    pub(crate) fn clear_cache(&self) {
        self.rules.clear();
    }

    /// Returns a number that is mostly the same for one backtrace, and mostly differs between two.
    ///
    /// It is made of the task's system call and of the caller of `schedule()`.
    #[inline(always)]
    pub(crate) fn hint(&self, stack: SavedStack<'_>) -> usize {
        // A stack is aligned to its size, so the lower bits of an address are its position.
        let caller = (stack.task().saved_frame()).wrapping_add(self.caller_distance.load(Relaxed));
        let word = |offset| stack.word_at_offset(offset).unwrap_or(0);
        word(caller & (THREAD_SIZE - WORD)) ^ word(bindings::RST_SYSTEM_CALL_POSITION)
    }

    /// Fills `offsets` with the backtrace as offsets from [`text_origin`], using only the cache.
    ///
    /// Returns the number of frames, or one more than fit. Fails at a frame that [`Self::walk`] has
    /// not seen, that was interrupted, or that is this module's. `path` gets the steps.
    #[inline(always)]
    pub(crate) fn walk_cached(
        &self,
        stack: SavedStack<'_>,
        offsets: &mut [u32],
        path: &mut Path,
    ) -> Option<usize> {
        let (bottom, word) = (stack.bottom(), move |offset| stack.word_at_offset(offset));
        let own_start = self.own_text.start as u32;
        let own_size = (self.own_text.end as u32).wrapping_sub(own_start);
        let mut count = 0;
        path.clear();
        let first = schedule_frame(stack);
        let end = self
            .rules
            .walk(first, (bottom, THREAD_SIZE), word, |step, rsp| {
                if count == 1 {
                    let distance = rsp
                        .wrapping_sub(first)
                        .wrapping_add(bindings::RST_SWITCH_FRAME_SIZE - WORD);
                    // A write would take the line from the other CPUs' caches.
                    if self.caller_distance.load(Relaxed) != distance {
                        self.caller_distance.store(distance, Relaxed);
                    }
                }
                let is_own = step.address.wrapping_sub(own_start) < own_size;
                let Some(offset) = offsets.get_mut(count).filter(|_| !is_own) else {
                    return ControlFlow::Break(());
                };
                *offset = step.address;
                count += 1;
                path.push(step);
                ControlFlow::Continue(())
            })?;
        match end {
            ControlFlow::Continue(last_slot) => {
                path.end(last_slot);
                Some(count)
            }
            ControlFlow::Break(()) => (count == offsets.len()).then_some(count + 1),
        }
    }

    /// Gives `sink` the backtrace from the kernel's unwinder, and caches the rule of each step.
    pub(crate) fn walk(&self, stack: SavedStack<'_>, sink: impl Sink) -> Result<(), Incomplete> {
        self.walk_from(
            stack,
            start_in_schedule(stack, &mut Storage::uninit()),
            sink,
        )
    }

    /// Gives `sink` the backtrace of the running code, up to the end of the stack that it is on.
    ///
    /// It starts with some of the caller's frames. `sink` is given `None` if it must start afresh.
    pub(crate) fn walk_running(
        &self,
        guard: &HookGuard,
        mut sink: impl FnMut(Option<Location>) -> ControlFlow<()>,
    ) -> Result<(), Incomplete> {
        let mut result = Err(Incomplete);
        with_frame_record(|record| {
            let bottoms = [
                Some(task::current_stack()),
                irq_stack::top().map(|top| top.wrapping_sub(THREAD_SIZE)),
            ];
            let holds_record = |bottom: &usize| record.wrapping_sub(*bottom) < THREAD_SIZE;
            let Some(bottom) = bottoms.into_iter().flatten().find(holds_record) else {
                return;
            };
            task::with_current(|task| {
                // SAFETY: That is the running task's stack or this CPU's interrupt stack.
                let stack = unsafe { SavedStack::of_running(guard, task, bottom) };
                let word = move |offset| stack.word_at_offset(offset);
                let first = record.wrapping_sub(bottom).wrapping_add(2 * WORD);
                let cached = self
                    .rules
                    .walk(first, (bottom, THREAD_SIZE), word, |step, _| {
                        sink(Some(Location::after_call(
                            text_origin() | step.address as usize,
                        )))
                    });
                result = match cached {
                    Some(_) => Ok(()),
                    None => self.walk_running_uncached(guard, stack, record, &mut sink),
                };
            });
        });
        result
    }

    #[cold]
    #[inline(never)]
    fn walk_running_uncached(
        &self,
        guard: &HookGuard,
        stack: SavedStack<'_>,
        record: usize,
        mut sink: impl FnMut(Option<Location>) -> ControlFlow<()>,
    ) -> Result<(), Incomplete> {
        let _ = sink(None);
        let mut storage = Storage::uninit();
        let cursor = Cursor::running(guard, &mut storage, record.wrapping_add(WORD));
        self.walk_from(stack, cursor, |location| sink(Some(location)))
    }

    fn walk_from(
        &self,
        stack: SavedStack<'_>,
        mut cursor: Cursor<'_>,
        mut sink: impl Sink,
    ) -> Result<(), Incomplete> {
        let mut storage_before = Storage::uninit();
        let mut flow = ControlFlow::Continue(());
        loop {
            // A cached walk accepts an address only if it has a rule. So the last address that
            // `sink` takes needs one too, and this steps once more after `sink` has had enough.
            let before = cursor.copy(&mut storage_before);
            let mut moved = cursor.step(|| true);
            let position = cursor.state().sp.wrapping_sub(stack.bottom());
            if moved == Moved::ToCaller && position > THREAD_SIZE {
                moved = Moved::PastEnd;
            }
            if moved != Moved::Failed {
                let after = (moved == Moved::ToCaller).then_some(cursor.state());
                self.cache_rule(stack, before, after);
            }
            match moved {
                _ if flow.is_break() => return Ok(()),
                Moved::ToCaller => flow = sink(location(&mut cursor)?),
                Moved::PastEnd => return Ok(()),
                Moved::Failed => return Err(Incomplete),
            }
        }
    }

    fn cache_rule(&self, stack: SavedStack<'_>, before: Cursor<'_>, after: Option<&unwind_state>) {
        let address = before.state().ip;
        // Where code was interrupted, the unwinder looks up another instruction than after a call.
        if before.state().signal || self.rules.get(address).is_some_and(Rule::is_certain) {
            return;
        }
        if let Some(rule) = rule_of(stack, before, after) {
            self.rules.insert(address, rule);
        }
    }
}

/// Calls `work` with the address of a caller's saved `rbp`, which has a return address above it.
#[inline]
fn with_frame_record<F: FnMut(usize)>(mut work: F) {
    /// # Safety
    ///
    /// `work` is a valid `F` that nothing else uses.
    unsafe extern "C" fn call<F: FnMut(usize)>(work: *mut c_void, record: usize) {
        // SAFETY: By the function's requirements.
        unsafe { (*work.cast::<F>())(record) }
    }

    // SAFETY: The helper calls `call` once with `work`, before it returns.
    unsafe { bindings::rst_with_frame_record(Some(call::<F>), ptr::from_mut(&mut work).cast()) };
}

/// Returns the rule that explains the step from `cursor` to `after`, if the step is an ordinary one.
///
/// `after` is `None` if the frame is the outermost.
fn rule_of(
    stack: SavedStack<'_>,
    mut cursor: Cursor<'_>,
    after: Option<&unwind_state>,
) -> Option<Rule> {
    const INVALID_RBP: usize = 0xdead_f4a3_0000_0000;

    let (rsp, rbp) = (cursor.state().sp, cursor.state().bp);
    let Some(after) = after else {
        let top = stack.bottom().wrapping_add(THREAD_SIZE);
        let depth = top.wrapping_sub(rsp).try_into().ok()?;
        return Some(Rule::Outermost { depth });
    };
    if after.signal || !after.regs.is_null() {
        return None;
    }

    // The ORC tables are not exported. Repeating the step with an invalid `rbp` shows whether the
    // step uses that register, restores it, or leaves it alone.
    cursor.set_rbp(INVALID_RBP);
    if cursor.step(|| true) == Moved::Failed {
        let framed = after.sp == rbp.wrapping_add(2 * WORD) && stack.word(rbp) == Some(after.bp);
        return framed.then_some(Rule::Framed);
    }
    let size = after.sp.wrapping_sub(rsp).try_into().ok()?;
    match cursor.state().bp {
        INVALID_RBP => Some(Rule::Fixed { size, saved: 0 }),
        _ => Rule::with_saved_rbp(size, after.sp, after.bp, |address| stack.word(address)),
    }
}
