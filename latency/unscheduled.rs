// SPDX-License-Identifier: GPL-2.0

//! A stretch in which one CPU could not enter the scheduler.
//!
//! Expiries that all find preemption off prove nothing: they may have hit many short sections. So
//! each asks the CPU to schedule, and the first chance that it has ends the stretch.

use super::lateness::Span;

#[derive(Default)]
#[cfg_attr(CONFIG_RUST, derive(kernel::prelude::Zeroable))]
pub(crate) struct Unscheduled {
    start: u64,
    last_expiry: u64,
    /// How much of it the timer was late.
    late: u64,
    /// 0 if there is no such stretch now.
    expiries: u64,
    expiries_in_softirq: u64,
    is_sample_in_softirq: bool,
}

impl Unscheduled {
    pub(crate) fn is_open(&self) -> bool {
        self.expiries > 0
    }

    pub(crate) fn is_mostly_softirq(&self) -> bool {
        2 * self.expiries_in_softirq > self.expiries
    }

    /// Adds an expiry that shows the CPU to have been held for `held`, which is empty unless it is
    /// late. Returns whether the backtrace of now is to replace the stretch's sample.
    ///
    /// The sample is from the later part, and from a softirq only if most expiries were.
    pub(crate) fn extend(&mut self, held: Span, in_softirq: bool) -> bool {
        if !self.is_open() {
            self.start = held.start;
        }
        self.last_expiry = held.end;
        self.late += held.end.saturating_sub(held.start);
        self.expiries += 1;
        self.expiries_in_softirq += u64::from(in_softirq);

        let is_wanted = match self.expiries {
            // Nearly every stretch ends within microseconds of its first expiry.
            1 => false,
            2 => true,
            _ if in_softirq != self.is_mostly_softirq() => false,
            count => count.is_power_of_two() || in_softirq != self.is_sample_in_softirq,
        };
        if is_wanted {
            self.is_sample_in_softirq = in_softirq;
        }
        is_wanted
    }

    /// Ends the stretch at `end`, or at its last expiry if that is later. Also returns for how much
    /// of it the timer was not late.
    pub(crate) fn close(&mut self, end: u64) -> (Span, u64) {
        let closed = core::mem::take(self);
        let end = end.max(closed.last_expiry);
        (
            closed.start..end,
            end.saturating_sub(closed.start + closed.late),
        )
    }
}
