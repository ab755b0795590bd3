// SPDX-License-Identifier: GPL-2.0

//! The tracer's switch and filter. While it is off, nothing is registered or patched.

use super::{hook::Checker, Tracer};
use crate::{
    arch::hook::Hook,
    filter::Filter,
    kapi::tracepoint::Probe,
    symbols::{Names, Symbols},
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

struct Attachments {
    hook: Hook<Checker>,
    filter: Filter,
    /// Present exactly while the tracer is on.
    deaths: Option<Probe<Tracer>>,
}

impl Attachments {
    /// To ftrace no sites means all, so a filter whose functions have all gone needs the hook off.
    fn hook_is_needed(enabled: bool, filter: &Filter) -> bool {
        enabled && (filter.is_unset() || !filter.sites().is_empty())
    }

    fn apply(&mut self, filter: &Filter) -> Result {
        let needed = Self::hook_is_needed(self.deaths.is_some(), filter);
        if !needed {
            self.hook.set_registered(false)?;
        }
        self.hook.select(filter.sites())?;
        self.hook.set_registered(needed)
    }
}

#[pin_data]
pub(crate) struct Control {
    pub(crate) tracer: Arc<Tracer>,
    /// Any value but 0 is on, and reads back as written. Changes under `attachments`.
    enabled: AtomicI32,
    /// Locked after the tracer's `symbols`.
    #[pin]
    attachments: Mutex<Attachments>,
}

impl Control {
    pub(crate) fn new(tracer: Arc<Tracer>) -> Result<Arc<Self>> {
        let attachments = Attachments {
            hook: Hook::new(Checker::new(tracer.clone())?)?,
            filter: Filter::default(),
            deaths: None,
        };
        let initialiser = pin_init!(Self {
            tracer,
            enabled: AtomicI32::new(0),
            attachments <- new_mutex!(attachments),
        });
        Arc::pin_init(initialiser, GFP_KERNEL)
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        &self.tracer.symbols
    }

    pub(crate) fn enabled(&self) -> i32 {
        self.enabled.load(Relaxed)
    }

    /// Changes nothing if it fails.
    pub(crate) fn set_enabled(&self, value: i32) -> Result {
        let mut attachments = self.attachments.lock();
        let on = value != 0;
        if on != attachments.deaths.is_some() {
            let deaths = on
                .then(|| Probe::on_death(self.tracer.clone()))
                .transpose()?;
            let needed = Attachments::hook_is_needed(on, &attachments.filter);
            attachments.hook.set_registered(needed)?;
            attachments.deaths = deaths;
        }
        self.enabled.store(value, Relaxed);
        Ok(())
    }

    pub(crate) fn filter(&self) -> Result<Filter> {
        self.attachments.lock().filter.try_clone()
    }

    pub(crate) fn set_filter(&self, mut filter: Filter) -> Result {
        let names = self.symbols().names();
        filter.refresh(&names);
        let mut attachments = self.attachments.lock();
        attachments.apply(&filter)?;
        attachments.filter = filter;
        Ok(())
    }

    /// To be called after `gone` has been retired from `names`, before other text takes its place.
    pub(crate) fn text_gone(&self, gone: &Range<usize>, names: &Names<'_>) {
        let mut attachments = self.attachments.lock();
        let mut filter = core::mem::take(&mut attachments.filter);
        if filter.lose(gone, names) && attachments.apply(&filter).is_err() {
            pr_warn!("an unloaded module's functions could not be taken out of the filter\n");
        }
        attachments.filter = filter;
    }
}
