// SPDX-License-Identifier: GPL-2.0

//! Divides the time by which one CPU's timer is late among its causes. Times are nanoseconds.
//!
//! A timer that is due is a pending interrupt. So whichever interrupt comes first after that, the CPU
//! has taken none in between. The spans that this gives do not overlap, and last a period or more.

use core::{num::NonZeroUsize, ops::Range};

/// The timer waits at least this many times as long as the CPU needs to reach it. Leaving an
/// interrupt costs about as much as entering it, and an emulator could otherwise do nothing else.
const MIN_PAUSE_FACTOR: u64 = 3;

/// The most that [`MIN_PAUSE_FACTOR`] makes of a period, in case the first expiries were held up.
const MAX_STRETCHED_PERIOD: u64 = 2_000_000;

pub(crate) type Span = Range<u64>;

#[derive(Default)]
#[cfg_attr(CONFIG_RUST, derive(kernel::prelude::Zeroable))]
pub(crate) struct Lateness {
    /// 0 while the timer is stopped.
    period: u64,
    due: u64,
    /// The least time by which the timer has been late.
    least: u64,
    /// Whether an interrupt has come since the timer was due.
    was_interrupted: bool,
    /// The end of the last span that was given out.
    reported_until: u64,
    handler: Option<NonZeroUsize>,
    handler_since: u64,
}

impl Lateness {
    pub(crate) fn start(now: u64, period: u64) -> Self {
        Self {
            period,
            due: now + period,
            least: u64::MAX,
            ..Self::default()
        }
    }

    pub(crate) fn due(&self) -> u64 {
        self.due
    }

    /// The time from one expiry to the next, which a slow machine stretches.
    pub(crate) fn pause(&self) -> u64 {
        let needed = self.least.saturating_mul(MIN_PAUSE_FACTOR);
        self.period.max(needed.min(MAX_STRETCHED_PERIOD))
    }

    fn report(&mut self, start: u64, now: u64) -> Option<Span> {
        let start = start.max(self.reported_until);
        if self.period == 0 || now < start + self.pause() {
            return None;
        }
        self.reported_until = now;
        Some(start..now)
    }

    /// Returns how long the code that was interrupted `now` has kept the timer waiting.
    pub(crate) fn interrupted(&mut self, now: u64) -> Option<Span> {
        if now < self.due || core::mem::replace(&mut self.was_interrupted, true) {
            return None;
        }
        self.report(self.due, now)
    }

    /// Notes that `next` runs from `now`, and returns the handler before it if that ran for long.
    pub(crate) fn switch_handler(
        &mut self,
        now: u64,
        next: Option<NonZeroUsize>,
    ) -> Option<(NonZeroUsize, Span)> {
        let since = core::mem::replace(&mut self.handler_since, now);
        let handler = core::mem::replace(&mut self.handler, next)?;
        Some((handler, self.report(since, now)?))
    }

    /// Notes that the timer's own handler began at `began` and ends `now`, and sets the next expiry.
    ///
    /// Returns the lateness that neither the interrupted code nor one handler explains.
    pub(crate) fn rearm(&mut self, began: u64, now: u64) -> Option<Span> {
        let unexplained = self.report(self.due, now);
        self.least = self.least.min(began.saturating_sub(self.due));
        self.due = now + self.pause();
        (self.was_interrupted, self.handler) = (false, None);
        unexplained
    }
}
