// SPDX-License-Identifier: GPL-2.0

//! A thread's time, divided at its context switches. All times are in nanoseconds.

use core::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u8, align(4))]
pub(crate) enum Phase {
    /// No probe has seen the thread switch since its timeline began, so its state has not changed.
    Unknown,
    Running,
    Runnable,
    /// `exact` is false if the sleep began before the timeline did.
    Asleep {
        state: u8,
        exact: bool,
    },
    Dead,
}

/// An interval that a thread spent in one phase.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) phase: Phase,
    pub(crate) from: u64,
    pub(crate) to: u64,
    /// The last wake-up before `to`. It precedes `from` if the thread had not yet left its CPU.
    woken_at: u64,
}

/// The part of a span that is not before some time.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) length: u64,
    /// For a sleep, the part of `length` before the wake-up.
    pub(crate) blocked: u64,
    /// 1 if the span began before that time, and otherwise 0.
    pub(crate) partial: u64,
}

impl Span {
    #[inline]
    pub(crate) fn length_since(&self, start: u64) -> u64 {
        self.to.saturating_sub(self.from.max(start))
    }

    #[inline(always)]
    pub(crate) fn since(&self, start: u64) -> Part {
        let length = self.length_since(start);
        let blocked = match self.phase {
            Phase::Asleep { .. } => self.woken_at.saturating_sub(self.from.max(start)),
            _ => 0,
        };
        Part {
            length,
            blocked: blocked.min(length),
            partial: u64::from((self.from < start) | !self.is_exact()),
        }
    }

    #[inline]
    pub(crate) fn is_exact(&self) -> bool {
        !matches!(self.phase, Phase::Asleep { exact: false, .. })
    }

    /// Returns the time from which the thread only waited for a CPU. That is after `to` if it did not.
    #[inline]
    pub(crate) fn runnable_since(&self) -> u64 {
        match self.phase {
            Phase::Runnable => self.from,
            Phase::Asleep { .. } => self.woken_at.max(self.from),
            _ => NEVER,
        }
    }

    #[inline]
    pub(crate) fn was_woken(&self) -> bool {
        self.woken_at != NEVER
    }
}

const NEVER: u64 = u64::MAX;

pub(crate) struct Timeline {
    phase: Phase,
    since: u64,
    woken_at: u64,
}

impl Timeline {
    pub(crate) fn new(phase: Phase, now: u64) -> Self {
        Self {
            phase,
            since: now,
            woken_at: NEVER,
        }
    }

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// Returns the current phase up to `now`. If that is unknown, `read_phase` is asked for it.
    #[inline]
    pub(crate) fn current(&self, now: u64, read_phase: impl FnOnce() -> Phase) -> Span {
        Span {
            phase: match self.phase {
                Phase::Unknown => read_phase(),
                known => known,
            },
            from: self.since,
            // The clocks of two CPUs can be a little apart.
            to: now.max(self.since),
            woken_at: self.woken_at,
        }
    }

    /// Notes that the thread leaves its CPU and enters `next`. Returns the span that this ends.
    #[inline]
    pub(crate) fn switch_out(&mut self, next: Phase, now: u64) -> Span {
        // The switch in may have been missed: tracepoints are silent on a CPU that is not online.
        let ended = Span {
            phase: Phase::Running,
            ..self.current(now, || Phase::Running)
        };
        (self.phase, self.since) = (next, ended.to);
        ended
    }

    /// Notes a wake-up. If the phase is unknown, `read_phase` is asked for it.
    #[inline]
    pub(crate) fn wake(&mut self, now: u64, read_phase: impl FnOnce() -> Phase) {
        if self.phase == Phase::Unknown {
            // Only a sleep is certain: a thread that is still on its CPU may be about to leave it.
            if let asleep @ Phase::Asleep { .. } = read_phase() {
                self.phase = asleep;
            }
        }
        self.woken_at = now;
    }

    /// Notes that the state of a sleep has changed without a switch.
    #[inline]
    pub(crate) fn set_state(&mut self, new: u8) {
        if let Phase::Asleep { state, .. } = &mut self.phase {
            *state = new;
        }
    }

    /// Notes that the thread gets a CPU. Returns the span that this ends.
    #[inline]
    pub(crate) fn switch_in(&mut self, now: u64) -> Span {
        let ended = self.current(now, || Phase::Runnable);
        *self = Self::new(Phase::Running, ended.to);
        ended
    }
}

/// The time that one thread, or several, spent in each phase.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) struct Times {
    pub(crate) running: u64,
    pub(crate) runnable: u64,
    pub(crate) slept: u64,
    pub(crate) sleeping: u64,
    pub(crate) sleeps: u64,
}

impl Times {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.running = self.running.saturating_add(other.running);
        self.runnable = self.runnable.saturating_add(other.runnable);
        self.slept = self.slept.saturating_add(other.slept);
        self.sleeping = self.sleeping.saturating_add(other.sleeping);
        self.sleeps = self.sleeps.saturating_add(other.sleeps);
    }
}

impl fmt::Display for Times {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.running, self.runnable, self.slept, self.sleeping];
        let elapsed = parts.into_iter().fold(0, u64::saturating_add);
        let [running, runnable, slept, sleeping] = parts;
        write!(
            out,
            "elapsed_ns={elapsed} running_ns={running} runnable_ns={runnable} slept_ns={slept} \
             sleeping_ns={sleeping} sleeps={}",
            self.sleeps
        )
    }
}

/// A thread's times since it joined a table.
#[derive(Clone, Copy)]
pub(crate) struct Account {
    pub(crate) joined: u64,
    pub(crate) times: Times,
}

impl Account {
    pub(crate) fn new(joined: u64) -> Self {
        Self {
            joined,
            times: Times::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, ended: &Span) {
        let times = &mut self.times;
        let sum = match ended.phase {
            Phase::Running => &mut times.running,
            Phase::Runnable => &mut times.runnable,
            Phase::Asleep { .. } => {
                times.sleeps = times.sleeps.wrapping_add(1);
                &mut times.slept
            }
            Phase::Unknown | Phase::Dead => return,
        };
        // One thread's times add up to its age, so they cannot overflow.
        *sum = sum.wrapping_add(ended.length_since(self.joined));
    }

    /// Returns the account with `span` added, which has not ended yet.
    pub(crate) fn including(mut self, span: &Span) -> Self {
        match span.phase {
            Phase::Asleep { .. } => self.times.sleeping = span.length_since(self.joined),
            _ => self.add(span),
        }
        self
    }
}
