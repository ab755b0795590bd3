// SPDX-License-Identifier: GPL-2.0

//! Keeps the names in the tables when a module is unloaded: its author reads them after `rmmod`.

use super::{chain::Chain, report::stored, Tracer};
use crate::{
    arch::StackKind,
    common::symbols::{copy_of, Names, StoredAddress},
    kapi::{alloc::zeroed, kallsyms::Style},
};
use core::ops::Range;
use kernel::prelude::*;

/// The most functions of unloaded modules that `stack_functions` lists.
const MAX_UNLOADED: usize = 1024;

/// The deepest entry of a function whose module has been unloaded.
pub(super) struct UnloadedFunction {
    pub(super) name: KVec<u8>,
    pub(super) depth: usize,
}

impl Tracer {
    /// Saves the functions of `going` under their names.
    pub(super) fn save_functions(&self, going: &Range<usize>, names: &mut Names<'_>) {
        let mut unloaded = self.unloaded_functions.lock();
        let buffer = names.buffer();
        let functions = self.function_depths(StackKind::Task);
        for (address, depth) in functions.filter(|(address, _)| going.contains(address)) {
            if add_function(&mut unloaded, buffer.name(address, Style::Function), depth).is_err() {
                self.stats.names_dropped.count();
            }
        }
    }

    /// Removes the addresses of `going`, which would otherwise get another module's names.
    pub(super) fn forget(&self, going: &Range<usize>) {
        self.with_tables_unkillable(|tables| {
            self.functions
                .iter()
                .flatten()
                .for_each(|it| it.remove(going));
            self.chain_cache.forget();
            tables.chains.function_ids.clear();
            tables.samples.iter_mut().for_each(|it| it.remove(going));
        });
        self.through.as_ref().inspect(|it| it.forget(going));
        if let Some(calls) = &self.calls {
            calls.table.remove(going);
            calls.cache.clear();
        }
    }

    /// Adds the addresses of all chains to `in_use`.
    pub(super) fn add_addresses_to(&self, in_use: &mut KVVec<StoredAddress>) -> Result {
        let mut add = |chain: &Chain| {
            let mut locations = chain.rows().filter_map(|row| row.location);
            locations.try_for_each(|location| in_use.push(stored(chain, location), GFP_KERNEL))
        };

        let mut copy = zeroed::<[Chain; 2]>()?;
        for kind in StackKind::ALL {
            let runners_up = self.copy_runners_up(kind)?;
            (runners_up.entries()).try_for_each(|entry| add(entry.chain()))?;

            let [chain, to_warn_of] = &mut *copy;
            self.with_tables(|tables| {
                let deepest = kind.of(&tables.chains.deepest);
                chain.copy_from(&deepest.chain);
                to_warn_of.copy_from(&deepest.to_warn_of);
            })?;
            copy.iter().try_for_each(&mut add)?;
        }
        self.each_entry_point(|entry_point| Ok(add(entry_point.deepest())?))
    }
}

fn add_function(unloaded: &mut KVVec<UnloadedFunction>, name: &[u8], depth: usize) -> Result {
    match unloaded.binary_search_by(|old| (*old.name).cmp(name)) {
        Ok(index) => {
            let old = unloaded.get_mut(index).ok_or(EINVAL)?;
            old.depth = old.depth.max(depth);
        }
        Err(_) if unloaded.len() == MAX_UNLOADED => return Err(ENOSPC),
        Err(index) => {
            let name = copy_of(name)?;
            unloaded.push(UnloadedFunction { name, depth }, GFP_KERNEL)?;
            unloaded.get_mut(index..).ok_or(EINVAL)?.rotate_right(1);
        }
    }
    Ok(())
}
