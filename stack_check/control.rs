// SPDX-License-Identifier: GPL-2.0

//! The tracer's switch and filter, and the sessions in which a recording takes over the hook.
//!
//! While the switch is off and no recording runs, nothing is patched.

use super::{
    hook::Checker,
    recording::{scope::Scope, Recording, Registrations},
    Tracer,
};
use crate::{
    arch::hook::Hook,
    common::{
        filter::Filter,
        symbols::{Names, StoredAddress, Symbols},
    },
    kapi::{
        module::Module,
        trace::{ftrace::OpsState, kdump, tracepoint::Probe},
    },
};
use core::{
    ops::Range,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// Everything that is registered with the kernel, or that decides what is.
struct Hooks {
    hook: Hook,
    filter: Filter,
    kdump_site: kdump::Site,
    probes: Option<EnabledProbes>,
    /// The registrations of the running recording. While there is one, `hook` is off.
    for_recording: Option<Registrations>,
}

/// What is registered exactly while the tracer is on.
struct EnabledProbes {
    _on_death: Probe<Tracer>,
    _on_kdump: Option<kdump::Registration<Tracer>>,
}

impl EnabledProbes {
    fn new(tracer: &Arc<Tracer>, kdump_site: &mut kdump::Site) -> Result<Self> {
        Ok(Self {
            _on_death: Probe::on_switch(tracer.clone())?,
            _on_kdump: kdump_site.register(tracer.clone())?,
        })
    }
}

/// ftrace takes an empty filter for all functions, so the hook is off if its sites were all unloaded.
fn hook_state(enabled: bool, filter: &Filter) -> OpsState {
    OpsState::on_if(enabled && (filter.is_unset() || !filter.sites().is_empty()))
}

/// What the text files and `/proc/kstack_record` control the tracer through.
#[pin_data]
pub(crate) struct Control {
    pub(crate) tracer: Arc<Tracer>,
    /// Any value but 0 is on, and reads back as written. Changes under `hooks`.
    enabled: AtomicI32,
    /// Locked before the names, so that readers do not wait for ftrace.
    #[pin]
    hooks: Mutex<Hooks>,
    /// Changes under `hooks`. No other lock is taken under this one.
    #[pin]
    recording: Mutex<Option<Arc<Recording>>>,
}

impl Control {
    pub(crate) fn new(tracer: Arc<Tracer>) -> Result<Arc<Self>> {
        let hooks = Hooks {
            hook: Hook::new(Checker::new(tracer.clone())?, None)?,
            filter: Filter::default(),
            kdump_site: kdump::Site::default(),
            probes: None,
            for_recording: None,
        };
        let initialiser = pin_init!(Self {
            tracer,
            enabled: AtomicI32::new(0),
            hooks <- new_mutex!(hooks),
            recording <- new_mutex!(None),
        });
        Arc::pin_init(initialiser, GFP_KERNEL)
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        &self.tracer.symbols
    }

    pub(crate) fn enabled(&self) -> i32 {
        self.enabled.load(Relaxed)
    }

    /// Fails with `EBUSY` during a recording, which is to leave everything as it found it. One that
    /// yields does not count.
    pub(crate) fn check_not_recording(&self) -> Result {
        let recording = self.recording.lock();
        (recording.as_ref().filter(|it| !it.yields)).map_or(Ok(()), |_| Err(EBUSY))
    }

    /// Ends a recording that yields. Its owner can still read it.
    fn end_yielding_recording(&self, hooks: &mut Hooks) {
        let recording = self.recording.lock().clone();
        if let Some(recording) = recording.filter(|it| it.yields) {
            if recording.stop().is_err() {
                recording.tracer.stats.peaks_missed.count();
            }
            self.end_recording(hooks, &recording);
        }
    }

    /// Turns the tracer on or off. Changes nothing if it fails.
    pub(crate) fn set_enabled(&self, value: i32) -> Result {
        let mut hooks = self.hooks.lock();
        self.check_not_recording()?;
        let on = value != 0;
        if on != hooks.probes.is_some() {
            self.end_yielding_recording(&mut hooks);
            let probes = on
                .then(|| EnabledProbes::new(&self.tracer, &mut hooks.kdump_site))
                .transpose()?;
            let state = hook_state(on, &hooks.filter);
            hooks.hook.set_state(state)?;
            hooks.probes = probes;
        }
        self.enabled.store(value, Relaxed);
        Ok(())
    }

    pub(crate) fn filter(&self) -> Result<Filter> {
        self.hooks.lock().filter.try_clone()
    }

    pub(crate) fn set_filter(&self, mut filter: Filter) -> Result {
        let mut hooks = self.hooks.lock();
        self.check_not_recording()?;
        filter.refresh(&self.symbols().names());
        let state = hook_state(hooks.probes.is_some(), &filter);
        hooks.hook.select(filter.sites(), state)?;
        hooks.filter = filter;
        Ok(())
    }

    pub(crate) fn module_coming(&self, module: &Module) {
        let Some(recording) = self.recording.lock().clone() else {
            return;
        };
        recording.module_coming(module);
        if self.add_to_recording_filter(module).is_err() {
            recording.tracer.stats.modules_missed.count();
        }
    }

    fn add_to_recording_filter(&self, module: &Module) -> Result {
        let mut hooks = self.hooks.lock();
        let Some(registrations) = &mut hooks.for_recording else {
            return Ok(());
        };
        registrations.hook_all()?;
        let Registrations { hook, filter, .. } = registrations;
        if filter.names(module)? {
            filter.match_again(self.symbols())?;
            hook.select(filter.filter.sites(), hook_state(true, &filter.filter))?;
        }
        Ok(())
    }

    /// Saves the names that the tables have in `going`, and those of `in_use`.
    ///
    /// Call it before `going` is marked as unloaded.
    #[inline(never)]
    pub(crate) fn text_going(
        &self,
        going: &Range<usize>,
        names: &mut Names<'_>,
        mut in_use: KVVec<StoredAddress>,
    ) {
        let recording = self.recording.lock().clone();
        let tracers = [Some(&self.tracer), recording.as_ref().map(|it| &it.tracer)];
        let mut tracers = tracers.into_iter().flatten();
        let added = (tracers.clone()).try_for_each(|tracer| tracer.add_addresses_to(&mut in_use));
        if added.and_then(|()| names.save(going, &mut in_use)).is_err() {
            tracers
                .by_ref()
                .for_each(|it| it.stats.names_dropped.count());
        }
        self.tracer.save_functions(going, names);
        self.tracer.forget(going);
        if let Some(recording) = &recording {
            recording.text_going(going, names);
        }
    }

    /// See [`Filter::remove_unloaded`].
    pub(crate) fn text_gone(&self, gone: &Range<usize>) {
        let hooks = &mut *self.hooks.lock();
        let enabled = hooks.probes.is_some() && hooks.for_recording.is_none();
        hooks
            .filter
            .remove_unloaded(gone, self.symbols(), |filter| {
                (hooks.hook).select(filter.sites(), hook_state(enabled, filter))
            });
        if let Some(Registrations { hook, filter, .. }) = &mut hooks.for_recording {
            filter
                .filter
                .remove_unloaded(gone, self.symbols(), |filter| {
                    hook.select(filter.sites(), hook_state(true, filter))
                });
        }
    }

    /// Takes the hook from a recording, and gives it back to the switch.
    fn end_recording(&self, hooks: &mut Hooks, recording: &Recording) {
        hooks.for_recording = None;
        *self.recording.lock() = None;
        recording.tracer.set_attached(false);
        self.tracer.set_attached(true);
        let state = hook_state(hooks.probes.is_some(), &hooks.filter);
        if hooks.hook.set_state(state).is_err() {
            pr_warn!("the tracer could not be turned on again after a recording\n");
            hooks.probes = None;
            self.enabled.store(0, Relaxed);
        }
    }
}

/// A recording that has the hook, until this is dropped. The files' tracer is off meanwhile.
pub(crate) struct Session {
    control: Arc<Control>,
    pub(crate) recording: Arc<Recording>,
}

impl Session {
    /// Fails with `EBUSY` if there is one already, or if `kernel.ftrace_enabled` is clear. One that
    /// yields also does while the switch is on.
    ///
    /// Fails with `EINVAL` for two kinds of scope at once, and for a lean one with a floor.
    pub(crate) fn new(control: &Arc<Control>, floor: usize, scope: &Scope) -> Result<Self> {
        let mut filter = scope.filter.try_clone()?;
        let is_lean = scope.lean.is_some();
        let kinds = [
            !filter.filter.is_unset(),
            !scope.through.is_empty(),
            is_lean,
        ];
        if kinds.iter().filter(|&&it| it).count() > 1 || is_lean && floor != 0 {
            return Err(EINVAL);
        }
        let hooks = &mut *control.hooks.lock();
        control.check_not_recording()?;
        if scope.yields && (hooks.probes.is_some() || hooks.for_recording.is_some()) {
            return Err(EBUSY);
        }
        filter.filter.refresh(&control.symbols().names());
        let recording = Recording::new(&control.tracer, floor, scope)?;
        control.end_yielding_recording(hooks);
        let registrations = Registrations::new(&recording, filter, &mut hooks.kdump_site)?;

        hooks.hook.set_state(OpsState::Off)?;
        control.tracer.set_attached(false);
        recording.tracer.set_attached(true);
        *control.recording.lock() = Some(recording.clone());
        let Registrations { hook, filter, .. } = hooks.for_recording.insert(registrations);
        let filter = &filter.filter;
        if let Err(error) = hook.select(filter.sites(), hook_state(true, filter)) {
            control.end_recording(hooks, &recording);
            return Err(error);
        }
        Ok(Self {
            control: control.clone(),
            recording,
        })
    }

    /// Whether this still has the hook. Call it under `hooks`.
    fn has_hook(&self) -> bool {
        let current = self.control.recording.lock();
        current
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(it, &self.recording))
    }

    /// Fails with `EPIPE` once the recording has yielded.
    fn change(&self, work: fn(&mut Registrations, &Recording) -> Result) -> Result {
        let mut hooks = self.control.hooks.lock();
        let registrations = hooks.for_recording.as_mut().filter(|_| self.has_hook());
        work(registrations.ok_or(EPIPE)?, &self.recording)
    }

    /// See [`Registrations::start`].
    pub(crate) fn start(&self) -> Result {
        self.change(Registrations::start)
    }

    /// See [`Registrations::sample`].
    pub(crate) fn sample(&self) -> Result {
        self.change(Registrations::sample)
    }

    /// See [`Registrations::unhook`].
    pub(crate) fn unhook(&self) -> Result {
        self.change(Registrations::unhook)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.recording.tracer.set_paused(true);
        let mut hooks = self.control.hooks.lock();
        if self.has_hook() {
            (self.control).end_recording(&mut hooks, &self.recording);
        }
    }
}
