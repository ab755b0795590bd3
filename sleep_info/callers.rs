// SPDX-License-Identifier: GPL-2.0

//! Starts and stops the table of `/proc/stacktrace`, and keeps `stacktrace_filter`.

pub(super) mod recorder;

use super::{
    table::{SharedTable, SHARED_ENTRIES},
    Action,
};
use crate::{
    common::{filter::Filter, symbols::Symbols},
    kapi::trace::ftrace::{Ops, OpsState},
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use recorder::{Hook, Recorder};

/// The filter's functions are patched only while the table is being collected.
pub(super) struct Callers {
    recorder: Arc<Recorder>,
    ops: Ops<Hook>,
    filter: Filter,
}

impl Callers {
    pub(super) fn new(recorder: Arc<Recorder>) -> Result<Self> {
        Ok(Self {
            ops: Ops::new(Hook(recorder.clone()))?,
            recorder,
            filter: Filter::default(),
        })
    }

    pub(super) fn act(&mut self, action: Action) -> Result {
        let recorder = &self.recorder;
        match (action, recorder.table.cloned()) {
            (Action::Start, Some(_)) => {}
            (Action::Reset, Some(table)) => table.reset(&recorder.context),
            (Action::Start | Action::Reset, None) => {
                let table = Arc::new(SharedTable::new(SHARED_ENTRIES)?, GFP_KERNEL)?;
                let has_sites = !self.filter.sites().is_empty();
                self.ops.set_state(OpsState::on_if(has_sites))?;
                recorder.table.set(Some(table));
            }
            (Action::Stop, _) => {
                self.ops.set_state(OpsState::Off)?;
                recorder.table.set(None);
            }
        }
        Ok(())
    }

    pub(super) fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Also starts the table, unless the filter is empty. Changes nothing if it fails.
    pub(super) fn set_filter(&mut self, mut filter: Filter, symbols: &Symbols) -> Result {
        filter.refresh(&symbols.names());
        let has_sites = !filter.sites().is_empty();
        let mut new_table = None;
        if has_sites && !self.recorder.table.is_some() {
            new_table = Some(Arc::new(SharedTable::new(SHARED_ENTRIES)?, GFP_KERNEL)?);
        }
        let state = OpsState::on_if(has_sites);
        self.ops.select(filter.sites(), state)?;
        self.filter = filter;
        if new_table.is_some() {
            self.recorder.table.set(new_table);
        }
        Ok(())
    }

    pub(super) fn text_gone(&mut self, gone: &Range<usize>, symbols: &Symbols) {
        let is_collecting = self.recorder.table.is_some();
        self.filter.remove_unloaded(gone, symbols, |filter| {
            let state = OpsState::on_if(is_collecting && !filter.sites().is_empty());
            self.ops.select(filter.sites(), state)
        });
    }
}
