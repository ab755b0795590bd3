// SPDX-License-Identifier: GPL-2.0

//! Tables of the backtraces at which threads sleep, and of the callers of chosen functions.
//!
//! Probes on the scheduler's tracepoints keep a timeline for each thread of interest. A thread is
//! unwound only as it gets its CPU back, when its stack is still as it left it. So no backtrace is
//! stored for a sleep in progress, and a reader who asks for one unwinds the sleeper itself.
//!
//! Locks are taken in this order: `callers`, the symbol names, `control`, a task's `pi_lock`, the
//! membership of the thread map, one thread, a CPU's runs, and a table's shards.

mod callers;
pub(crate) mod files;
mod stacks;
mod table;
mod threads;
mod unload;
mod unwind;

use crate::{
    common::{stats::Stats, symbols::Symbols},
    kapi::{
        sync::deferred::{Deferred, Job},
        trace::stacktrace_record,
    },
};
use callers::{recorder::Recorder, Callers};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use threads::session::Session;

/// What a file asks of its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    /// Starts the table, unless it is being collected already.
    Start,
    /// Starts the table, or else empties it.
    Reset,
    /// Stops the table and frees it.
    Stop,
}

#[derive(Default)]
struct Control {
    /// This is `None` once the module is being unloaded.
    reaper: Option<Arc<Deferred<Reaper>>>,
    /// This is `None` while there is no table of sleeps, so that no probe is attached.
    session: Option<KBox<Session>>,
}

/// The state behind the files. All methods are for process context.
#[pin_data]
pub(crate) struct SleepInfo {
    symbols: Arc<Symbols>,
    stats: Arc<Stats>,
    #[pin]
    control: Mutex<Control>,
    /// Readers use this reference, because `callers` stays locked while ftrace patches the kernel.
    recorder: Arc<Recorder>,
    #[pin]
    callers: Mutex<Callers>,
}

impl SleepInfo {
    /// Runs `work` on the session, which is started if need be. It ends if no table is left.
    fn with_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R>) -> Result<R> {
        let mut control = self.control.lock();
        let mut session = match control.session.take() {
            Some(session) => session,
            None => Session::new(
                control.reaper.clone().ok_or(ENODEV)?,
                self.stats.clone(),
                self.symbols.clone(),
            )?,
        };
        let result = work(&mut session);
        control.session = Some(session).filter(|it| it.has_tables());
        result
    }

    /// Runs `work` on the session only if there is one. It ends if no table is left.
    fn if_session<R>(&self, work: impl FnOnce(&mut Session) -> R) -> Option<R> {
        let mut control = self.control.lock();
        let mut session = control.session.take()?;
        let result = work(&mut session);
        control.session = Some(session).filter(|it| it.has_tables());
        Some(result)
    }

    /// Runs `work`, which carries out `action`. No session is started only to stop a table.
    fn act(&self, action: Action, work: impl FnOnce(&mut Session) -> Result) -> Result {
        match action {
            Action::Start | Action::Reset => self.with_session(work),
            Action::Stop => self.if_session(work).unwrap_or(Ok(())),
        }
    }
}

/// Frees the tables of threads that have been reaped, which a probe cannot do.
pub(crate) struct Reaper(Arc<SleepInfo>);

impl Job for Reaper {
    /// Threads often exit together, and after this delay one search finds them all.
    fn in_irq_work(&self) -> u32 {
        20
    }

    fn in_worker(&self) {
        self.0.if_session(Session::unwatch_reaped);
    }
}

/// The owner of a [`SleepInfo`], which stops all collection when dropped.
pub(crate) struct Running {
    info: Arc<SleepInfo>,
    _recording: stacktrace_record::Registration,
    /// This is the last reference, so the worker is waited for here, with no lock held.
    _reaper: Arc<Deferred<Reaper>>,
}

impl Running {
    pub(crate) fn new(symbols: &Arc<Symbols>, stats: &Arc<Stats>) -> Result<Self> {
        let recorder = Recorder::new(stats.clone())?;
        let callers = Callers::new(recorder.clone())?;
        let recording = stacktrace_record::Registration::new(recorder.clone())?;
        let (symbols, stats) = (symbols.clone(), stats.clone());
        let initialiser = pin_init!(SleepInfo {
            symbols,
            stats,
            control <- new_mutex!(Control::default()),
            recorder,
            callers <- new_mutex!(callers),
        });
        let info = Arc::pin_init(initialiser, GFP_KERNEL)?;
        let reaper = Arc::new(Deferred::new(Reaper(info.clone()))?, GFP_KERNEL)?;
        info.control.lock().reaper = Some(reaper.clone());
        Ok(Self {
            info,
            _recording: recording,
            _reaper: reaper,
        })
    }

    pub(crate) fn shared(&self) -> &Arc<SleepInfo> {
        &self.info
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The reaper points back at `info`, and this breaks the cycle.
        *self.info.control.lock() = Control::default();
    }
}
