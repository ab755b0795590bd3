// SPDX-License-Identifier: GPL-2.0

//! The table of `/proc/stacktrace`, and the two ways into it.

use super::{lru::Snapshot, tables::SharedTable, tally::Calls, trace::Trace, unwind};
use crate::{
    arch::Call,
    filter::Filter,
    kapi::{
        context::{now_ns, CpuLocal, Refusal},
        ftrace::{Callback, Entry, Ops},
        rcu::Published,
        record::Listener,
    },
    stats::Stats,
    symbols::Names,
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};

/// What the hooks use.
pub(super) struct Recorder {
    pub(super) table: Published<SharedTable<(), Calls>>,
    pub(super) context: CpuLocal<()>,
    stats: Arc<Stats>,
}

impl Listener for Recorder {
    fn recorded(&self, return_address: usize) {
        if !self.table.is_some() {
            return;
        }
        let outcome = self.context.enter(|entered, ()| {
            let Some(table) = self.table.get(entered) else {
                return Some(());
            };
            let mut trace = Trace::new(0);
            if unwind::caller(entered, return_address, &mut trace).is_err() {
                self.stats.backtraces_incomplete.count();
            }
            let count = |calls: &mut Calls, _| calls.0 = calls.0.wrapping_add(1);
            table.record(entered, (&trace, &()), now_ns(), &self.stats, count)
        });
        match outcome {
            // A nested call is one that the counting itself made.
            Ok(Some(())) | Err(Refusal::Nested) => {}
            Ok(None) => self.stats.skipped_lock_busy.count(),
            Err(Refusal::Nmi | Refusal::RcuIdle) => self.stats.callers_skipped.count(),
        }
    }
}

struct Hook(Arc<Recorder>);

impl Callback for Hook {
    fn called(&self, entry: &Entry) {
        self.0.recorded(Call::address_of(entry));
    }
}

/// The switch and the filter. Functions are patched only while the table is being collected.
pub(super) struct Callers {
    pub(super) recorder: Arc<Recorder>,
    ops: Ops<Hook>,
    filter: Filter,
}

impl Callers {
    pub(super) fn new(stats: Arc<Stats>) -> Result<Self> {
        let recorder = Recorder {
            table: Published::none(),
            context: CpuLocal::new()?,
            stats,
        };
        let recorder = Arc::new(recorder, GFP_KERNEL)?;
        Ok(Self {
            ops: Ops::new(Hook(recorder.clone()))?,
            recorder,
            filter: Filter::default(),
        })
    }

    /// Starts the table, or else resets it if `reset`.
    pub(super) fn start(&mut self, reset: bool) -> Result {
        if let Some(table) = self.recorder.table.cloned() {
            if reset {
                // The clock may be traced, and the stack tracer's lock must not come after these.
                let now = now_ns();
                table.change(&self.recorder.context, |index| index.restart(now));
            }
            return Ok(());
        }
        let table = Arc::new(SharedTable::new()?, GFP_KERNEL)?;
        self.ops.set_registered(!self.filter.sites().is_empty())?;
        self.recorder.table.set(Some(table));
        Ok(())
    }

    pub(super) fn stop(&mut self) -> Result {
        self.ops.set_registered(false)?;
        self.recorder.table.set(None);
        Ok(())
    }

    pub(super) fn snapshot(&self) -> Result<KBox<Snapshot<(), Calls>>> {
        let table = self.recorder.table.cloned().ok_or(ENODEV)?;
        table.snapshot(&self.recorder.context)
    }

    pub(super) fn filter(&self) -> Result<Filter> {
        self.filter.try_clone()
    }

    /// Starts the table, unless the filter is empty.
    pub(super) fn set_filter(&mut self, mut filter: Filter, names: &Names<'_>) -> Result {
        filter.refresh(names);
        let new_table = if filter.sites().is_empty() || self.recorder.table.is_some() {
            None
        } else {
            Some(Arc::new(SharedTable::new()?, GFP_KERNEL)?)
        };
        self.select(
            &filter,
            new_table.is_some() || self.recorder.table.is_some(),
        )?;
        self.filter = filter;
        if new_table.is_some() {
            self.recorder.table.set(new_table);
        }
        Ok(())
    }

    /// To ftrace no sites means all, so then the hook must be off.
    fn select(&mut self, filter: &Filter, is_collecting: bool) -> Result {
        let needed = is_collecting && !filter.sites().is_empty();
        if !needed {
            self.ops.set_registered(false)?;
        }
        self.ops.select(filter.sites())?;
        self.ops.set_registered(needed)
    }

    /// To be called after `gone` has been retired from `names`, before other text takes its place.
    pub(super) fn text_gone(&mut self, gone: &Range<usize>, names: &Names<'_>) {
        let mut filter = core::mem::take(&mut self.filter);
        if filter.lose(gone, names) && self.select(&filter, self.recorder.table.is_some()).is_err()
        {
            pr_warn!("an unloaded module's functions could not be taken out of the filter\n");
        }
        self.filter = filter;
    }
}
