// SPDX-License-Identifier: GPL-2.0

//! Fills a [`Trace`], leaving out the module's own frames.

use super::trace::{Frame, Trace};
use crate::{
    arch::backtrace::{walk_running, Lost, Sink, Walker},
    kapi::{context::Entered, sched::Task},
};
use core::ops::Range;

struct Filler<'a> {
    trace: &'a mut Trace,
    own_text: Range<usize>,
    /// Frames are left out until this one comes.
    awaited: Option<usize>,
}

impl Sink for Filler<'_> {
    #[inline]
    fn push(&mut self, address: usize, interrupted: bool) -> bool {
        self.awaited = self.awaited.filter(|&awaited| awaited != address);
        self.awaited.is_some()
            || self.own_text.contains(&address)
            || self.trace.push(Frame {
                address,
                interrupted,
            })
    }

    #[inline]
    fn clear(&mut self) {
        *self.trace = Trace::new(self.trace.state());
    }
}

/// Adds the frames of a task that is off its CPU.
#[inline]
pub(super) fn sleeper(
    entered: &Entered,
    walker: &Walker,
    own_text: &Range<usize>,
    task: &Task,
    trace: &mut Trace,
) -> Result<(), Lost> {
    let mut filler = Filler {
        trace,
        own_text: own_text.clone(),
        awaited: None,
    };
    walker.walk(entered, task, &mut filler)
}

/// Adds the frames of the running code from `first`, which is one of them, outwards.
pub(super) fn caller(
    entered: &Entered,
    own_text: &Range<usize>,
    first: usize,
    trace: &mut Trace,
) -> Result<(), Lost> {
    let mut filler = Filler {
        trace,
        own_text: own_text.clone(),
        awaited: Some(first),
    };
    let outcome = walk_running(entered, &mut filler);
    if filler.trace.is_empty() {
        filler.push(first, false);
        return Err(Lost);
    }
    outcome
}
