// SPDX-License-Identifier: GPL-2.0

//! The text of the tracer's tables. Each is copied under the lock and named outside it.

use super::{
    chain::{write_heading, write_rows, Chain, Location},
    histogram::{self, Histogram},
    runners_up::RunnersUp,
    Kind, Tracer,
};
use crate::{
    kapi::{
        alloc::zeroed,
        context::yield_or_die,
        kallsyms::Style,
        sort::sort,
        task::{self, THREAD_SIZE},
        text::Text,
    },
    symbols::{Escaped, Names, Stored},
};
use core::{cmp::Reverse, fmt};
use kernel::prelude::*;

/// What the C tracer prints, word for word, because programs look for it.
const BANNER: &str = "#
#  Stack tracer disabled
#
# To enable the stack tracer, either add 'stacktrace' to the
# kernel command line
# or 'echo 1 > /proc/sys/kernel/stack_tracer_enabled'
#
";

pub(super) fn stored(chain: &Chain, location: Location) -> Stored {
    Stored {
        address: location.address,
        epoch: chain.epoch(),
        style: if location.interrupted {
            Style::Instruction
        } else {
            Style::Return
        },
    }
}

fn write_named_rows(out: &mut dyn fmt::Write, chain: &Chain, names: &mut Names<'_>) -> fmt::Result {
    write_rows(out, chain, |out, location| {
        names.write(out, stored(chain, location))
    })
}

pub(super) fn write_table(
    out: &mut dyn fmt::Write,
    chain: &Chain,
    names: &mut Names<'_>,
) -> fmt::Result {
    write_heading(out, chain)?;
    write_named_rows(out, chain, names)
}

impl Tracer {
    pub(crate) fn show_deepest(&self, out: &mut Text, kind: Kind, enabled: bool) -> Result {
        let mut names = self.symbols.names();
        let mut chain = zeroed::<Chain>()?;
        let max_size = self.with_records(|records| {
            chain.copy_from(&kind.of(&records.deepest).chain);
            self.max_size(kind)
        })?;
        write_heading(out, &chain).map_err(|_| ENOMEM)?;
        if !enabled && max_size == 0 {
            write!(out, "{BANNER}")?;
        }
        write_named_rows(out, &chain, &mut names).map_err(|_| ENOMEM)
    }

    pub(crate) fn show_runners_up(&self, out: &mut Text) -> Result {
        let mut names = self.symbols.names();
        let mut copy = zeroed::<RunnersUp>()?;
        self.with_records(|records| copy.copy_chains_from(&records.runners_up))?;

        let mut order = KVec::new();
        for (index, place) in copy.places().enumerate() {
            order.push((Reverse(place.chain().depth()), index), GFP_KERNEL)?;
        }
        sort(&mut order);
        let places = order
            .iter()
            .filter_map(|&(_, index)| copy.places().nth(index));
        for (rank, place) in (1..).zip(places) {
            let (chain, origin) = (place.chain(), place.origin());
            let microseconds = origin.time_ns / 1000;
            writeln!(
                out,
                "# {rank}: depth {} pid {} cpu {} time {}.{:06} comm {}",
                chain.depth(),
                origin.pid,
                origin.cpu,
                microseconds / 1_000_000,
                microseconds % 1_000_000,
                Escaped(&origin.comm),
            )?;
            write_table(out, chain, &mut names).map_err(|_| ENOMEM)?;
            writeln!(out)?;
        }
        Ok(())
    }

    pub(crate) fn show_functions(&self, out: &mut Text) -> Result {
        let mut names = self.symbols.names();
        let retired = self.retired_functions.lock();
        let mut live = KVVec::new();
        for entry in self.functions.entries() {
            live.push(entry, GFP_KERNEL)?;
        }

        // A module that has been loaded again has its functions in both lists.
        let buffer = names.buffer();
        let mut lines = KVVec::new();
        let mut superseded = KVVec::from_elem(false, retired.len(), GFP_KERNEL)?;
        for &(address, mut depth) in &*live {
            if !retired.is_empty() {
                let name = buffer.name(address, Style::Function);
                if let Ok(index) = retired.binary_search_by(|old| (*old.name).cmp(name)) {
                    depth = depth.max(retired.get(index).map_or(0, |old| old.depth));
                    superseded
                        .get_mut(index)
                        .into_iter()
                        .for_each(|flag| *flag = true);
                }
            }
            lines.push((Reverse(depth), Ok(address)), GFP_KERNEL)?;
            yield_or_die()?;
        }
        for (old, _) in retired.iter().zip(&*superseded).filter(|(_, &flag)| !flag) {
            lines.push((Reverse(old.depth), Err(&*old.name)), GFP_KERNEL)?;
        }

        sort(&mut lines);
        for &(Reverse(depth), function) in &*lines {
            let name = match function {
                Ok(address) => buffer.name(address, Style::Function),
                Err(name) => name,
            };
            writeln!(out, "{depth} {}", Escaped(name))?;
            yield_or_die()?;
        }
        Ok(())
    }

    pub(crate) fn show_usage(&self, out: &mut Text) -> Result {
        for thread in task::threads()? {
            let (tid, used) = (thread.tid, thread.stack_used);
            writeln!(out, "{tid} {used} {THREAD_SIZE} {}", Escaped(&thread.comm))?;
            yield_or_die()?;
        }
        Ok(())
    }

    pub(crate) fn show_histogram(&self, out: &mut Text) -> Result {
        let live = Histogram::default();
        for thread in task::threads()? {
            live.add(thread.stack_used as usize, THREAD_SIZE);
            yield_or_die()?;
        }
        writeln!(out, "# peak live exited")?;
        let counts = live.counts().zip(self.exited.counts());
        for (bound, (live, exited)) in histogram::bounds(THREAD_SIZE).zip(counts) {
            writeln!(out, "{}k {live} {exited}", bound / 1024)?;
        }
        Ok(())
    }
}
