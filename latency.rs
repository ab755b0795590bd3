// SPDX-License-Identifier: GPL-2.0

//! Finds code that keeps interrupts or preemption off, on kernels without ftrace's tracers for that.
//!
//! Each CPU has a timer. [`lateness`] notices when it is late, and [`unscheduled`] when the CPU
//! does not enter the scheduler although the timer has asked it to. [`sampler`] adds backtraces and
//! queues these as [`event`]s, which the owner of [`file`] reads. kstack compares the CPUs' events.

mod event;
pub(crate) mod file;
mod lateness;
mod sampler;
mod unscheduled;

use crate::{
    common::symbols::{Names, Symbols},
    kapi::{
        cpu::cond_resched_killable,
        fs::text::Text,
        timer::{has_high_resolution_timers, CpuTimers},
        trace::{irq_handlers::HandlerProbes, schedule::ScheduleHook},
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use sampler::{Kind, Sampler};

/// Text that waits for a reader grows no further once it has this many bytes.
const MAX_UNREAD: usize = 1 << 20;

/// The session's sampler, and those of its events that have been named but not read.
struct Active {
    sampler: Arc<Sampler>,
    unread: Text,
}

#[pin_data]
pub(crate) struct Latency {
    symbols: Arc<Symbols>,
    /// Locked after the names.
    #[pin]
    active: Mutex<Option<Active>>,
}

impl Latency {
    pub(crate) fn new(symbols: Arc<Symbols>) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { symbols, active <- new_mutex!(None) }),
            GFP_KERNEL,
        )
    }

    /// Names the queued events, while a module's `init` or `exit` function is still there.
    #[inline(never)]
    pub(crate) fn text_going(&self, names: &mut Names<'_>) {
        // Without preemption, a section in that function lasts until here.
        let _ = cond_resched_killable();
        if let Some(Active { sampler, unread }) = &mut *self.active.lock() {
            if unread.as_bytes().len() < MAX_UNREAD {
                sampler.drain(unread, names);
            }
        }
    }
}

/// Makes a sampler the active one, until it is dropped.
struct Claim(Arc<Latency>);

impl Claim {
    fn new(latency: &Arc<Latency>, sampler: Arc<Sampler>) -> Result<Self> {
        let mut active = latency.active.lock();
        if active.is_some() {
            return Err(EBUSY);
        }
        let unread = Text::new();
        *active = Some(Active { sampler, unread });
        Ok(Self(latency.clone()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *self.0.active.lock() = None;
    }
}

/// Samples until it is dropped. The timers start last and stop first, so that they do not see ftrace
/// patch the kernel for the hooks.
pub(crate) struct Session {
    _timers: CpuTimers<Sampler>,
    _on_handler: HandlerProbes<Sampler>,
    _on_schedule: Option<ScheduleHook<Sampler>>,
    claim: Claim,
}

impl Session {
    fn start(latency: &Arc<Latency>, kind: Kind, period: u64) -> Result<Self> {
        if !has_high_resolution_timers() {
            return Err(ENODEV);
        }
        let sampler = Sampler::new(kind, period, latency.symbols.clone())?;
        let claim = Claim::new(latency, sampler.clone())?;
        let on_schedule = match kind {
            Kind::IrqsOff => None,
            Kind::PreemptOff => Some(ScheduleHook::register(sampler.clone())?),
        };
        let on_handler = HandlerProbes::attach(sampler.clone())?;
        Ok(Self {
            _timers: CpuTimers::start(sampler)?,
            _on_handler: on_handler,
            _on_schedule: on_schedule,
            claim,
        })
    }

    /// Writes the events that no read has had yet, and then the state of the timers.
    fn show(&self, out: &mut Text) -> Result {
        let latency = &self.claim.0;
        let mut names = latency.symbols.names();
        let mut active = latency.active.lock();
        let Some(Active { sampler, unread }) = &mut *active else {
            return Err(EINVAL);
        };
        out.append(unread)?;
        *unread = Text::new();
        sampler.drain(out, &mut names);
        sampler.show_state(out)
    }
}
