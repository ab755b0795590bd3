// SPDX-License-Identifier: GPL-2.0

//! Keeps the names in the tables when a module goes: its author reads them after `rmmod`.

use super::{chain::Chain, report::stored, runners_up::RunnersUp, Kind, Tracer};
use crate::{
    kapi::{alloc::zeroed, kallsyms::Style},
    symbols::{copy_of, Names, Stored},
};
use core::ops::Range;
use kernel::prelude::*;

/// The most functions of unloaded modules that `stack_functions` lists.
const MAX_RETIRED: usize = 1024;

/// The tracer's list of these is sorted by name.
pub(super) struct RetiredFunction {
    pub(super) name: KVec<u8>,
    pub(super) depth: usize,
}

impl Tracer {
    /// To be called before `going` is retired from `names`. The names of `others` are kept too.
    pub(crate) fn text_going(
        &self,
        going: &Range<usize>,
        names: &mut Names<'_>,
        others: KVVec<Stored>,
    ) {
        let chains = self
            .addresses_in_use(others)
            .and_then(|mut in_use| names.keep(going, &mut in_use));
        if chains.is_err() {
            self.stats.names_dropped.count();
        }

        let mut retired = self.retired_functions.lock();
        let buffer = names.buffer();
        let functions = self.functions.entries();
        for (address, depth) in functions.filter(|(address, _)| going.contains(address)) {
            if retire(&mut retired, buffer.name(address, Style::Function), depth).is_err() {
                self.stats.names_dropped.count();
            }
        }

        // Left in the table, the addresses would get another module's names. So a signal must not
        // end the wait for the lock.
        let forget = |records: &mut super::Records| {
            self.functions.remove(going);
            self.seen.forget();
            records.function_ids.clear();
        };
        while self.with_records(forget).is_err() {}
    }

    fn addresses_in_use(&self, mut in_use: KVVec<Stored>) -> Result<KVVec<Stored>> {
        let mut note = |chain: &Chain| {
            let mut locations = chain.rows().filter_map(|row| row.location);
            locations.try_for_each(|location| in_use.push(stored(chain, location), GFP_KERNEL))
        };

        let mut runners_up = zeroed::<RunnersUp>()?;
        self.with_records(|records| runners_up.copy_chains_from(&records.runners_up))?;
        runners_up
            .places()
            .try_for_each(|place| note(place.chain()))?;

        let mut copy = zeroed::<[Chain; 2]>()?;
        for kind in Kind::ALL {
            let [chain, to_warn_of] = &mut *copy;
            self.with_records(|records| {
                chain.copy_from(&kind.of(&records.deepest).chain);
                to_warn_of.copy_from(&kind.of(&records.deepest).to_warn_of);
            })?;
            copy.iter().try_for_each(&mut note)?;
        }
        Ok(in_use)
    }
}

fn retire(retired: &mut KVVec<RetiredFunction>, name: &[u8], depth: usize) -> Result {
    match retired.binary_search_by(|old| (*old.name).cmp(name)) {
        Ok(index) => {
            let old = retired.get_mut(index).ok_or(EINVAL)?;
            old.depth = old.depth.max(depth);
        }
        Err(_) if retired.len() == MAX_RETIRED => return Err(ENOSPC),
        Err(index) => {
            let name = copy_of(name)?;
            retired.push(RetiredFunction { name, depth }, GFP_KERNEL)?;
            retired.get_mut(index..).ok_or(EINVAL)?.rotate_right(1);
        }
    }
    Ok(())
}
