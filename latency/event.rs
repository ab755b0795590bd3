// SPDX-License-Identifier: GPL-2.0

//! What a CPU has noticed, the queue in which that waits, and its text.

use super::lateness::Span;
use crate::{
    arch::{backtrace::walk_running, follows_unmask, layout::Location},
    common::symbols::{Escaped, Names, StoredAddress},
    kapi::{
        alloc::{array, Array},
        fs::text::Text,
        sync::cpu_local::HookGuard,
        task::{with_current, Comm, TaskExt},
    },
};
use core::ops::ControlFlow;
use kernel::prelude::*;

/// One for each bit of [`Sample::interrupted`].
const MAX_FRAMES: usize = u64::BITS as usize;

/// A task and its backtrace.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Sample {
    tid: i32,
    comm: Comm,
    epoch: usize,
    len: usize,
    is_cut: bool,
    /// The frames that were interrupted, rather than having made a call.
    interrupted: u64,
    addresses: [usize; MAX_FRAMES],
}

impl Sample {
    const EMPTY: Self = Self {
        tid: 0,
        comm: [0; core::mem::size_of::<Comm>()],
        epoch: 0,
        len: 0,
        is_cut: false,
        interrupted: 0,
        addresses: [0; MAX_FRAMES],
    };

    /// Makes it the running task, without frames.
    pub(super) fn reset(&mut self, epoch: usize) {
        (self.tid, self.comm) = with_current(|task| (task.global_tid(), task.comm()));
        (self.epoch, self.len, self.is_cut, self.interrupted) = (epoch, 0, false, 0);
    }

    pub(super) fn push(&mut self, location: Location) -> ControlFlow<()> {
        let Some(address) = self.addresses.get_mut(self.len) else {
            self.is_cut = true;
            return ControlFlow::Break(());
        };
        *address = location.address;
        self.interrupted |= u64::from(location.interrupted) << self.len;
        self.len += 1;
        ControlFlow::Continue(())
    }

    /// Adds `first`, and the frames of the running code beyond it. Returns whether it found `first`.
    pub(super) fn unwind(&mut self, guard: &HookGuard, first: Location) -> bool {
        let _ = self.push(first);
        let mut is_found = false;
        let outcome = walk_running(guard, |location: Location| {
            if is_found {
                return self.push(location);
            }
            is_found = location.address == first.address;
            ControlFlow::Continue(())
        });
        self.is_cut |= outcome.is_err() || !is_found;
        is_found
    }

    pub(super) fn has_interrupted_frame(&self) -> bool {
        self.interrupted != 0
    }

    fn frames(&self) -> impl Iterator<Item = Location> + '_ {
        let addresses = self.addresses.iter().take(self.len).enumerate();
        addresses.map(|(index, &address)| Location {
            address,
            interrupted: self.interrupted >> index & 1 != 0,
        })
    }
}

/// Why a CPU was held, and what the sample shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The timer was late, but not because of the code that it interrupted.
    Stall,
    /// The timer was late in the kernel, but by too little for a backtrace, or there was no room.
    Late,
    /// The timer was late at the sample's first frame, which may have turned interrupts on.
    IrqsOff,
    /// The only frame ran in a hard interrupt.
    Handler,
    /// The CPU could not schedule until the sample was taken.
    PreemptOff,
    /// The CPU could not schedule, and the sample was taken meanwhile.
    PreemptOffSampled,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    cause: Cause,
    cpu: u32,
    start: u64,
    end: u64,
    sample: Sample,
}

impl Event {
    pub(super) const EMPTY: Self = Self {
        cause: Cause::Stall,
        cpu: 0,
        start: 0,
        end: 0,
        sample: Sample::EMPTY,
    };

    /// A pending interrupt is taken as soon as it is allowed. Anywhere else, it was not pending yet.
    fn is_at_unmask(&self, names: &Names<'_>) -> bool {
        let mut addresses = self.sample.frames().map(|frame| frame.address);
        addresses.next().is_some_and(|address| {
            names.is_stale(address, self.sample.epoch) || follows_unmask(address, addresses.next())
        })
    }

    /// Writes `CAUSE CPU START END TID COMM`, and a line for each frame. Names are all that it
    /// shows of addresses.
    #[inline(never)]
    pub(super) fn show(&self, out: &mut Text, names: &mut Names<'_>) -> Result {
        let (cause, has_frames) = match self.cause {
            Cause::IrqsOff if self.is_at_unmask(names) => ("irqsoff", true),
            Cause::Stall | Cause::IrqsOff => ("stall", false),
            Cause::Late => ("late", false),
            Cause::Handler => ("handler", true),
            Cause::PreemptOff => ("preemptoff", true),
            Cause::PreemptOffSampled => ("sampled", true),
        };
        let Self {
            cpu,
            start,
            end,
            sample,
            ..
        } = self;
        let (tid, comm) = (sample.tid, Escaped(&sample.comm));
        writeln!(out, "{cause} {cpu} {start} {end} {tid} {comm}")?;
        if !has_frames {
            return Ok(());
        }
        for frame in sample.frames() {
            let name = names.name(StoredAddress::new(frame, sample.epoch));
            writeln!(out, " {}", Escaped(name.unwrap_or(b"[unknown]")))?;
        }
        if sample.is_cut {
            writeln!(out, " [unknown]")?;
        }
        Ok(())
    }
}

/// Events, oldest first.
pub(super) struct Queue {
    slots: Array<Event>,
    first: usize,
    len: usize,
    /// The end of the last event that found no room.
    lost_until: u64,
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            slots: array(capacity, || Event::EMPTY).ok_or(ENOMEM)?,
            first: 0,
            len: 0,
            lost_until: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Returns `None` if the event is lost, or has lost its frames.
    ///
    /// A section would seem too long without the times at which the other CPUs were late. So those
    /// get the last half of the room, and a section during which one was lost is not kept either.
    pub(super) fn push(
        &mut self,
        cause: Cause,
        cpu: u32,
        span: Span,
        sample: &Sample,
    ) -> Option<()> {
        let takes_sections = 2 * self.len < self.slots.len() && span.start >= self.lost_until;
        let kept = match cause {
            Cause::IrqsOff | Cause::Handler if !takes_sections => Cause::Late,
            Cause::PreemptOff | Cause::PreemptOffSampled if !takes_sections => return None,
            cause => cause,
        };
        if self.len == self.slots.len() {
            self.lost_until = self.lost_until.max(span.end);
            return None;
        }
        let index = (self.first + self.len).checked_rem(self.slots.len())?;
        let slot = self.slots.get_mut(index)?;
        (slot.cause, slot.cpu, slot.start, slot.end) = (kept, cpu, span.start, span.end);
        slot.sample = *sample;
        self.len += 1;
        (kept == cause).then_some(())
    }

    pub(super) fn pop(&mut self) -> Option<&Event> {
        self.len = self.len.checked_sub(1)?;
        let index = self.first;
        self.first = (index + 1).checked_rem(self.slots.len())?;
        self.slots.get(index)
    }
}
