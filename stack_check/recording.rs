// SPDX-License-Identifier: GPL-2.0

//! A recording: one run of the tracer, with tables of its own that no file can change.
//!
//! Beyond the tables of the files, it has runners-up and functions of interrupt stacks, the calls
//! that were made, and peaks. Its depths count the random offset at its largest.

mod lean_hooks;
mod peaks;
mod report;
pub(crate) mod scope;

use super::{hook::Checker, Tracer};
use crate::{
    arch::hook::{ForRecording, Hook},
    common::{
        stats::Stats,
        symbols::{Escaped, Names},
    },
    kapi::{
        cpu::switch_on_each_cpu,
        fs::text::Text,
        module::Module,
        notifier::Notifier,
        task::paint::{Painted, HAS_PEAKS},
        trace::{kdump, tracepoint::Probe},
    },
};
use core::{ops::Range, sync::atomic::AtomicUsize};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use lean_hooks::Unhooked;
use peaks::Peaks;
use scope::{RecordingFilter, Scope};

/// The most text that is saved for modules that are loaded or unloaded during the recording.
const MAX_SAVED_BYTES: usize = 16 << 20;

#[pin_data]
pub(crate) struct Recording {
    pub(super) tracer: Arc<Tracer>,
    peaks: Option<Arc<Peaks>>,
    is_filtered: bool,
    /// See [`Scope`].
    lean: Option<usize>,
    pub(super) yields: bool,
    most_unhooked: AtomicUsize,
    /// Sections of the report that were written while their modules were there. Locked after the
    /// names.
    #[pin]
    saved_sections: Mutex<Text>,
}

impl Recording {
    /// Makes a paused recording, which warns at the size that `file_tracer` does.
    #[inline(never)]
    pub(super) fn new(file_tracer: &Tracer, floor: usize, scope: &Scope) -> Result<Arc<Self>> {
        let through = scope.through.try_clone()?;
        let stats = Arc::new(Stats::default(), GFP_KERNEL)?;
        let tracer =
            Tracer::for_recording(file_tracer.symbols.clone(), stats.clone(), floor, through)?;
        tracer.set_warn_size(file_tracer.warn_size())?;
        let painted = match scope.lean {
            Some(_) => tracer.make_lean().map(|()| Painted::OldStacks)?,
            None => Painted::AllStacks,
        };
        let peaks = HAS_PEAKS.then(|| Peaks::new(stats, painted)).transpose()?;
        let initialiser = pin_init!(Self {
            tracer,
            peaks,
            is_filtered: !scope.filter.filter.is_unset(),
            lean: scope.lean,
            yields: scope.yields,
            most_unhooked: AtomicUsize::new(0),
            saved_sections <- new_mutex!(Text::new()),
        });
        Arc::pin_init(initialiser, GFP_KERNEL)
    }

    /// Pauses the tracer and measures the peaks. No table changes afterwards.
    pub(crate) fn stop(&self) -> Result {
        self.tracer.set_paused(true);
        let mut names = self.tracer.symbols.names();
        (self.peaks.iter()).try_for_each(|peaks| peaks.finish(&mut names))
    }

    /// Measures the peaks so far, and goes on.
    pub(crate) fn update(&self) -> Result {
        let mut names = self.tracer.symbols.names();
        (self.peaks.iter()).try_for_each(|peaks| peaks.update(&mut names))
    }

    pub(super) fn module_coming(&self, module: &Module) {
        let Some(id) = module.build_id() else {
            return;
        };
        self.save_section(|out| {
            write!(out, "== modules\n{} ", Escaped(module.name().to_bytes()))?;
            id.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            writeln!(out)
        });
    }

    /// Saves the text of whatever is known of `going`, while its addresses have their names.
    #[inline(never)]
    pub(super) fn text_going(&self, going: &Range<usize>, names: &mut Names<'_>) {
        if let Some(peaks) = &self.peaks {
            if peaks.update(names).is_err() {
                self.tracer.stats.names_dropped.count();
            }
        }
        self.save_section(|out| self.write_entries(out, names, going));
        self.tracer.forget(going);
    }

    /// Saves all that `write` writes, or none of it.
    fn save_section(&self, write: impl FnOnce(&mut Text) -> Result) {
        let mut saved_sections = self.saved_sections.lock();
        let mut text = Text::new();
        let has_room = saved_sections.as_bytes().len() < MAX_SAVED_BYTES;
        let save = || write(&mut text).and_then(|()| saved_sections.append(&text));
        if !has_room || save().is_err() {
            self.tracer.stats.names_dropped.count();
        }
    }
}

/// What is registered for a recording. Fields are dropped in order.
pub(super) struct Registrations {
    pub(super) hook: Hook,
    pub(super) filter: RecordingFilter,
    unhooked: Option<Unhooked>,
    on_switch: Option<Probe<Peaks>>,
    _on_kdump: Option<kdump::Registration<Tracer>>,
    _on_crash: [Notifier<Tracer>; 2],
}

impl Registrations {
    /// Registers everything but the hook, which starts off.
    pub(super) fn new(
        recording: &Recording,
        filter: RecordingFilter,
        kdump: &mut kdump::Site,
    ) -> Result<Self> {
        let tracer = &recording.tracer;
        let tables = match (&tracer.calls, &tracer.through) {
            (None, _) => ForRecording::Limits,
            (Some(calls), None) => ForRecording::Cache(calls.cache.clone()),
            (Some(calls), Some(it)) => ForRecording::Marks(calls.cache.clone(), it.marks.clone()),
        };
        Ok(Self {
            hook: Hook::new(Checker::new(tracer.clone())?, Some(tables))?,
            filter,
            unhooked: None,
            on_switch: None,
            _on_kdump: kdump.register(tracer.clone())?,
            _on_crash: [
                Notifier::on_panic(tracer.clone())?,
                Notifier::on_stack_overflow(tracer.clone())?,
            ],
        })
    }

    /// Starts recording. Fails with `EAGAIN` until it has been called often enough to know the random offset.
    pub(super) fn start(&mut self, recording: &Recording) -> Result {
        self.hook.sample()?;
        if !recording.tracer.learn_random_span()? {
            return Err(EAGAIN);
        }
        if let Some(peaks) = &recording.peaks {
            self.on_switch = Some(Probe::on_switch(peaks.clone())?);
            // A thread is painted as it gets a CPU, so those that have one must give it up once.
            switch_on_each_cpu();
        }
        recording.tracer.set_paused(false);
        Ok(())
    }
}
