// SPDX-License-Identifier: GPL-2.0

//! The hook that counts calls of `stacktrace_record()` and of the functions in the filter.

use crate::{
    arch::Call,
    common::stats::Stats,
    kapi::{
        cpu::now_ns,
        sync::{
            cpu_local::{CpuLocal, EnterError},
            rcu::RcuPointer,
        },
        trace::{
            ftrace::{Callback, Entry},
            stacktrace_record::Listener,
        },
    },
    sleep_info::{
        table::{
            trace::{Trace, SHORT},
            LockBusy, SharedTable,
        },
        unwind,
    },
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Recorder {
    /// Each entry has the number of calls from one backtrace.
    pub(crate) table: RcuPointer<SharedTable<(Trace<SHORT>, ()), u64>>,
    pub(crate) context: CpuLocal<()>,
    stats: Arc<Stats>,
}

impl Recorder {
    pub(crate) fn new(stats: Arc<Stats>) -> Result<Arc<Self>> {
        let recorder = Self {
            table: RcuPointer::none(),
            context: CpuLocal::new()?,
            stats,
        };
        Ok(Arc::new(recorder, GFP_KERNEL)?)
    }
}

impl Listener for Recorder {
    fn recorded(&self, return_address: usize) {
        if !self.table.is_some() {
            return;
        }
        let outcome = self.context.enter(|guard, ()| {
            let Some(table) = self.table.get(guard) else {
                return Ok(());
            };
            let mut key = (Trace::new(0), ());
            if unwind::caller(guard, return_address, &mut key.0).is_err() {
                self.stats.backtraces_incomplete.count();
            }
            let count = |calls: &mut u64, _| *calls = calls.wrapping_add(1);
            table.record(guard, &key, now_ns(), &self.stats, count)
        });
        match outcome {
            // A nested call is one that the counting itself made.
            Ok(Ok(())) | Err(EnterError::Nested) => {}
            Ok(Err(LockBusy)) => self.stats.skipped_lock_busy.count(),
            Err(EnterError::Nmi | EnterError::RcuIdle) => self.stats.callers_skipped.count(),
        }
    }
}

pub(super) struct Hook(pub(super) Arc<Recorder>);

impl Callback for Hook {
    fn called(&self, entry: &Entry) {
        self.0.recorded(Call::address_of(entry));
    }
}
