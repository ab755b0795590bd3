// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A recording's chains as tables. What is left of the stack comes last, to stay on the screen.

use std::io::{Result, Write};

use super::rows::{self, ShownRow};
use super::{Findings, backtraces, coverage, layers, peaks, phrases, write_omitted_count};
use crate::model::recording::{Chain, Recording, Stack};
use crate::output::terminal::Align::{Left, Right};
use crate::output::terminal::{BAD, BOLD, Output, PLAIN, Table, WARNING};

pub fn write(
    recording: &Recording,
    findings: &Findings,
    top: usize,
    out: &mut Output,
) -> Result<()> {
    write_log(recording, top, out)?;
    let deepest: Vec<&Chain> = recording.deepest_chains().collect();
    if deepest.is_empty() && !recording.has_log() {
        let patterns = recording.through().join(" ");
        let through = if patterns.is_empty() { "" } else { " through " };
        writeln!(out)?;
        out.line(PLAIN, &format!("No call{through}{patterns} was recorded."))?;
    }
    for chain in &deepest {
        let title = format!("Deepest {} stack", chain.stack.name());
        write_chain(recording, &title, chain, out)?;
    }
    let shown = recording.top_chains(top);
    let is_other = |chain: &Chain| !deepest.iter().any(|&first| std::ptr::eq(first, chain));
    if top == usize::MAX {
        for chain in shown.iter().filter(|it| is_other(it)) {
            write_chain(
                recording,
                &format!("Another {} stack", chain.stack.name()),
                chain,
                out,
            )?;
        }
    }
    write_runners_up(recording, &shown, is_other, out)?;
    write_omitted_count(out, recording.chains.len(), shown.len(), "chains")?;
    if let Some(sentence) = layers::deepest_by_module(recording) {
        writeln!(out)?;
        out.line(PLAIN, &sentence)?;
    }
    (findings.coverage.iter()).try_for_each(|it| coverage::write(it, top, out))?;
    peaks::write(recording, out)?;
    write_summary(recording, out)
}

fn write_chain(recording: &Recording, title: &str, chain: &Chain, out: &mut Output) -> Result<()> {
    let owner = phrases::owner(recording, chain);
    let comma = if owner.is_empty() { "" } else { ", " };
    writeln!(out)?;
    out.line(
        BOLD,
        &format!("{title}: {} bytes{comma}{owner}", chain.depth),
    )?;
    write_rows(
        &rows::of_chain(chain, recording.stack_size(chain)),
        "LOCATION",
        out,
    )?;
    match layers::of(chain, usize::MAX).as_str() {
        "" => Ok(()),
        layers => out.line(PLAIN, &format!("By layer: {layers}")),
    }
}

/// Writes the backtraces and the threads' peaks of a kernel's log.
fn write_log(recording: &Recording, top: usize, out: &mut Output) -> Result<()> {
    for backtrace in backtraces::top(recording, top) {
        writeln!(out)?;
        out.line(BOLD, &backtraces::title(recording, backtrace))?;
        let stack_size = recording.runs[backtrace.run].stack_size;
        write_rows(&rows::of_backtrace(backtrace, stack_size), "LOCATION", out)?;
        if let Some(caveat) = backtraces::caveat(recording, backtrace) {
            out.line(WARNING, &caveat)?;
        }
    }
    write_omitted_count(out, recording.backtraces.len(), top, "backtraces")?;

    let count = recording.logged_threads().count();
    let mut table = Table::new([
        ("PEAK", Right),
        ("LEFT", Right),
        ("THREAD", Left),
        ("IN", Left),
    ]);
    for (thread, left) in recording.logged_threads().take(top) {
        let label = phrases::run_label(recording, thread.run).unwrap_or_default();
        table.row(
            PLAIN,
            [
                thread.used.to_string(),
                left.to_string(),
                backtraces::thread_name(thread),
                label,
            ],
        );
    }
    if count > 0 {
        writeln!(out)?;
        out.line(BOLD, "Threads by their peak")?;
    }
    table.write(out)?;
    write_omitted_count(out, count, top, "threads")
}

/// Writes a chain's table, with `heading` above its locations.
pub(super) fn write_rows(
    rows: &[ShownRow<'_>],
    heading: &'static str,
    out: &mut Output,
) -> Result<()> {
    let mut table = Table::new([
        ("DEPTH", Right),
        ("SIZE", Right),
        (heading, Left),
        ("SOURCE", Left),
        ("LARGEST LOCALS", Left),
    ]);
    let none = String::new;
    let has_sizes = rows.iter().any(|row| row.size.is_some());
    for row in rows {
        for (function, line) in phrases::inlined(row.source) {
            table.row(
                PLAIN,
                [
                    none(),
                    none(),
                    format!("(inlined) {function}"),
                    line,
                    none(),
                ],
            );
        }
        table.row(
            PLAIN,
            [
                row.depth_cell(),
                if has_sizes { row.size_cell() } else { none() },
                row.location.to_string(),
                phrases::line(row.source),
                phrases::locals(row.locals),
            ],
        );
        if let Some(remark) = &row.remark {
            table.remark(WARNING, remark.clone());
        }
    }
    table.write(out)
}

/// Writes a line for each of `chains` that `is_listed`.
fn write_runners_up(
    recording: &Recording,
    chains: &[&Chain],
    is_listed: impl Fn(&Chain) -> bool,
    out: &mut Output,
) -> Result<()> {
    if !chains.iter().any(|it| is_listed(it)) {
        return Ok(());
    }
    let mut table = Table::new([
        ("DEPTH", Right),
        ("STACK", Left),
        ("IN", Left),
        ("BY LAYER", Left),
        ("FRAMES THAT DEEPER CHAINS LACK", Left),
    ]);
    for (index, chain) in chains.iter().enumerate().filter(|(_, it)| is_listed(it)) {
        let owner = phrases::owner(recording, chain);
        table.row(
            PLAIN,
            [
                chain.depth.to_string(),
                chain.stack.name().to_owned(),
                owner,
                layers::of(chain, 3),
                layers::distinct_frames(chain, &chains[..index]),
            ],
        );
    }
    writeln!(out)?;
    out.line(BOLD, "Runners-up")?;
    table.write(out)
}

fn write_summary(recording: &Recording, out: &mut Output) -> Result<()> {
    writeln!(out)?;
    for usage in recording.usages() {
        if !phrases::has_overflowed(recording, usage.stack) {
            let stack_size = recording.runs[usage.run].stack_size;
            out.line(
                if phrases::is_nearly_full(usage.depth, stack_size) {
                    BAD
                } else {
                    BOLD
                },
                &phrases::usage(recording, usage),
            )?;
        }
    }
    if let Some(sentence) = phrases::lean(recording) {
        out.line(PLAIN, &sentence)?;
    }
    let highest_peak = backtraces::highest_peak(recording)
        .filter(|_| !phrases::has_overflowed(recording, Stack::Task));
    for sentence in backtraces::waits(recording).into_iter().chain(highest_peak) {
        out.line(BOLD, &sentence)?;
    }
    (phrases::overflows(recording).iter()).try_for_each(|sentence| out.line(BAD, sentence))
}
