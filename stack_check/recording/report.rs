// SPDX-License-Identifier: GPL-2.0

//! The text of a recording: sections, most of them as the tracer's files of the same name.

use super::Recording;
use crate::{
    arch::{self, irq_stack, Callee, StackKind},
    common::symbols::{Escaped, Names, StoredAddress},
    kapi::{cpu::cond_resched_killable, fs::text::Text, kallsyms::Style},
    stack_check::report::{write_table, Settings},
};
use core::{ops::Range, sync::atomic::Ordering::Relaxed};
use kernel::prelude::*;

const ALL_TEXT: Range<usize> = 0..usize::MAX;

/// Writes the present name of `address`, and never the address itself.
fn write_name(out: &mut Text, names: &mut Names<'_>, address: usize, style: Style) -> Result {
    let stored = StoredAddress {
        address,
        epoch: names.epoch(),
        style,
    };
    write!(
        out,
        "{}",
        Escaped(names.name(stored).unwrap_or(b"[unknown]"))
    )
}

/// Writes the depth, the name and the callee of each of `words` that looks like a return address.
pub(super) fn write_return_addresses(
    out: &mut Text,
    names: &mut Names<'_>,
    words: impl Iterator<Item = (usize, usize)>,
) -> Result {
    for (depth, word) in words {
        let Some((address, callee)) = arch::as_return_address(word, names.buffer()) else {
            continue;
        };
        let callee = match callee {
            Callee::At(callee) if !arch::is_in_trampoline(callee) => Some(callee),
            Callee::Indirect => None,
            Callee::At(_) => continue,
        };
        write!(out, "{depth}\t")?;
        write_name(out, names, address, Style::Return)?;
        if let Some(callee) = callee {
            write!(out, "\t")?;
            write_name(out, names, callee, Style::Function)?;
        }
        writeln!(out)?;
        cond_resched_killable()?;
    }
    Ok(())
}

impl Recording {
    /// Writes the whole recording. Call it after [`Self::stop`] or [`Self::update`].
    pub(crate) fn show(&self, out: &mut Text) -> Result {
        let tracer = &*self.tracer;
        let settings = Settings {
            is_enabled: true,
            is_filtered: self.is_filtered,
        };
        tracer.show_settings(out, settings)?;
        let deepest = tracer.with_tables(|tables| {
            (tables.recording.as_ref()).map(|recording| recording.deepest_with_hook)
        })?;
        let [task, irq] = deepest.unwrap_or_default();
        writeln!(out, "deepest_call {task}\ndeepest_call_irq {irq}")?;
        writeln!(out, "random_offset {}", tracer.random_span(StackKind::Task))?;
        writeln!(out, "measured_irq_depth {}", irq_stack::MEASURED_DEPTH)?;
        if let Some(bound) = self.lean {
            writeln!(
                out,
                "lean {bound}\nunhooked {}",
                self.most_unhooked.load(Relaxed)
            )?;
        }
        tracer.show_chains(out)?;
        (self.peaks.iter()).try_for_each(|peaks| peaks.show(out))?;

        let mut names = tracer.symbols.names();
        tracer.each_entry_point(|it| {
            let (kind, row, entered) = (it.kind().name(), it.row(), it.entered());
            writeln!(out, "== entry_point\n{kind} {row} {entered}")?;
            write_table(out, it.deepest(), &mut names).map_err(|_| ENOMEM)
        })?;
        out.append(&self.saved_sections.lock())?;
        self.write_entries(out, &mut names, &ALL_TEXT)?;
        writeln!(out, "== stats")?;
        tracer.stats.show(out)
    }

    /// Writes the functions in `text`, and the calls from or to it.
    pub(super) fn write_entries(
        &self,
        out: &mut Text,
        names: &mut Names<'_>,
        text: &Range<usize>,
    ) -> Result {
        for kind in StackKind::ALL {
            writeln!(out, "== stack_functions{}", kind.suffix())?;
            let entries = self.tracer.function_depths(kind);
            for (address, depth) in entries.filter(|(address, _)| text.contains(address)) {
                write!(out, "{depth} ")?;
                write_name(out, names, address, Style::Function)?;
                writeln!(out)?;
                cond_resched_killable()?;
            }
        }
        writeln!(out, "== calls")?;
        let edges = self
            .tracer
            .calls
            .iter()
            .flat_map(|calls| calls.table.edges());
        for edge in edges.filter(|edge| text.contains(&edge.site) || text.contains(&edge.callee)) {
            write_name(out, names, edge.site, Style::Return)?;
            write!(out, "\t")?;
            write_name(out, names, edge.callee, Style::Function)?;
            writeln!(out)?;
            cond_resched_killable()?;
        }
        Ok(())
    }
}
