// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page's sections on chains and threads.

use anyhow::Result;
use maud::{Markup, html};

use super::{backtraces, findings, flame_graph, omitted_count, width};
use crate::model::recording::{Chain, OwnCode, Peak, Recording, Row, Stack, Usage};
use crate::output::report::flame::{FlameGraph, SIZE_CLASSES, size_class};
use crate::output::report::rows::{self, ShownRow};
use crate::output::report::{Findings, layers, phrases};
use crate::output::terminal::escaped;

const THREADS: usize = 10;
/// More chains side by side would be too narrow to read.
const FLAME_COLUMNS: usize = 5;

/// How many labels fit side by side in a bar.
const MAX_LABELS: u64 = 25;

/// Whether a bar shows the size and the name of each frame that is wide enough.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Labels {
    Shown,
    Hidden,
}

pub fn sections(recording: &Recording, found: &Findings, top: usize) -> Result<Markup> {
    let own = &found.own;
    Ok(html! {
        @for sentence in phrases::overflows(recording) {
            p .note { strong { (escaped(&sentence)) } }
        }
        @for usage in recording.usages() { (card(recording, own, usage)) }
        @if let Some(sentence) = phrases::lean(recording) { p .caption { (sentence) } }
        @for beyond in recording.peaks_beyond_chains() { (peak(recording, own, beyond)) }
        (backtraces::sections(recording, own, top))
        @if !recording.chains.is_empty() || !recording.has_log() { (deepest_chains(recording, own, top)) }
        @for coverage in &found.coverage { (findings::entry_points(recording, own, coverage)) }
        (findings::predictions(&found.predictions, own))
        (flame_graph(
            "Flame graph of the deepest chains",
            "Each column is one chain. A box is as wide as the bytes in and below its frame.",
            &FlameGraph::of_stacks(recording, top.min(FLAME_COLUMNS)),
        )?)
        @if !recording.histogram.is_empty() { (threads(recording)) }
    })
}

fn deepest_chains(recording: &Recording, own: &OwnCode, top: usize) -> Markup {
    let chains = recording.top_chains(top);
    html! {
        section {
            h2 { "Deepest chains" }
            @if chains.is_empty() {
                p { "No call was recorded." }
            } @else {
                p .caption {
                    "Each bar is a whole stack, filled from the outermost frame. "
                    "Click one for its rows. Frames of "
                    span .key.size0 {} "under " (SIZE_CLASSES[0])
                    @for (class, from) in (1..).zip(SIZE_CLASSES) {
                        ", " span class={ "key size" (class) } {} "from " (from)
                    }
                    " bytes."
                    @if chains.iter().flat_map(|it| &it.rows).any(|row| own.has(&row.location)) {
                        " " span .key.own {} "Your own code."
                    }
                }
            }
            @for (index, chain) in chains.iter().enumerate() {
                (chain_entry(recording, own, chain, &chains[..index]))
            }
            (omitted_count(recording.chains.len(), chains.len(), "chains"))
        }
    }
}

fn card(recording: &Recording, own: &OwnCode, Usage { run, stack, depth }: Usage) -> Markup {
    let run = &recording.runs[run];
    let size = run.stack_size;
    let has_overflowed =
        phrases::has_overflowed(recording, stack) || depth > size + run.random_offset.unwrap_or(0);
    html! {
        div .card.tight[has_overflowed || phrases::is_nearly_full(depth, size)] {
            div {
                div { "Deepest " (stack.name()) " stack" }
                strong { (depth) " bytes" }
                div {
                    @if has_overflowed {
                        "The stack of " (size) " overflowed"
                    } @else {
                        (phrases::percent(depth, size)) " of " (size) ", "
                        @if run.lacks_first_row() || !run.incomplete.is_empty() { "at most " }
                        (phrases::left(depth, size)) " left"
                    }
                }
            }
            @if let Some(chain) = recording.chains_on(stack).next() {
                (bar(&chain.rows, own, size.max(depth), Labels::Shown))
            }
        }
    }
}

fn peak(recording: &Recording, own: &OwnCode, peak: &Peak) -> Markup {
    html! {
        section {
            p { (escaped(&phrases::peak(recording, peak))) }
            @if !peak.inferred.is_empty() {
                (table(&rows::of_peak(&peak.inferred, recording.runs[peak.run].stack_size), own, "Inferred location"))
            }
            @if let Some(advice) = phrases::peak_advice(peak) { p .caption { (advice) } }
        }
    }
}

/// The `rows` from the outermost, in a bar that stands for `scale` bytes.
pub(super) fn bar<'a>(
    rows: impl IntoIterator<Item = &'a Row, IntoIter: DoubleEndedIterator>,
    own: &OwnCode,
    scale: u64,
    labels: Labels,
) -> Markup {
    html! {
        span .bar {
            @for row in rows.into_iter().rev().filter(|row| row.size > 0) {
                @let name = row.location.name();
                span .frame.{ "size" (size_class(row.size)) }.own[own.has(&row.location)]
                    style=(width(row.size, scale))
                    title={ (escaped(&name)) ": " (row.size) " bytes" } {
                    @if labels == Labels::Shown && row.size * MAX_LABELS >= scale {
                        span { b { (row.size) } br; (escaped(&name)) }
                    }
                }
            }
        }
    }
}

fn chain_entry(recording: &Recording, own: &OwnCode, chain: &Chain, deeper: &[&Chain]) -> Markup {
    let scale = recording.stack_size(chain).max(chain.depth);
    html! {
        details .chain.item {
            summary {
                span .figure { (chain.depth) }
                span .who {
                    @if chain.stack == Stack::Interrupt { span .tag { "interrupt" } " " }
                    (escaped(&phrases::owner(recording, chain)))
                }
                (bar(&chain.rows, own, scale, Labels::Hidden))
                span .what { (escaped(&layers::distinct_frames(chain, deeper))) }
            }
            @let layers = layers::of(chain, usize::MAX);
            @if !layers.is_empty() { p .caption { "By layer: " (escaped(&layers)) } }
            (table(&rows::of_chain(chain, recording.stack_size(chain)), own, "Location"))
        }
    }
}

/// A chain's table, with `heading` above its locations.
pub(super) fn table(rows: &[ShownRow<'_>], own: &OwnCode, heading: &str) -> Markup {
    let has_depths = rows.iter().any(|row| row.depth.is_some());
    let has_source = rows
        .iter()
        .any(|row| !row.source.is_empty() || !row.locals.is_empty());
    html! {
        table {
            tr {
                th .number { @if has_depths { "Depth" } } th .number { "Size" } th { (heading) }
                @if has_source { th { "Source" } th { "Largest locals" } }
            }
            @for row in rows {
                @for (function, line) in phrases::inlined(row.source) {
                    tr .inlined {
                        td {} td {} td { "(inlined) " (escaped(&function)) } td { (escaped(&line)) } td {}
                    }
                }
                tr .turn[row.turns > 1].own[own.has(&row.location)] {
                    td .number { (row.depth_cell()) }
                    td .number { (row.size_cell()) }
                    td {
                        @if let Some(size) = row.size { span class={ "key size" (size_class(size)) } {} }
                        (escaped(&row.location.to_string()))
                    }
                    @if has_source {
                        td { (escaped(&phrases::line(row.source))) }
                        td {
                            @for local in row.locals {
                                div {
                                    (local.size) " " (escaped(&local.name)) ": " (escaped(&local.type_name))
                                }
                            }
                        }
                    }
                }
                @if let Some(remark) = &row.remark {
                    tr .turn { td {} td {} td colspan=(if has_source { 3 } else { 1 }) { b { (remark) } } }
                }
            }
        }
    }
}

fn threads(recording: &Recording) -> Markup {
    let counts = recording
        .histogram
        .iter()
        .map(|bucket| bucket.live.saturating_add(bucket.exited));
    let most = counts.max().unwrap_or(0);
    html! {
        section {
            h2 { "Threads by their peak" }
            p .caption {
                @if recording.peaks.is_empty() {
                    "A peak covers the thread's whole life. "
                } @else {
                    "A peak covers the run, with the random offset that it really had. "
                }
                span .key.live {} "Alive at the end, " span .key.exited {} "exited during the run."
            }
            div .pair {
                table #histogram {
                    tr {
                        th .number { "Up to" } th .number { "Alive" } th .number { "Exited" } th .wide {}
                    }
                    @for bucket in &recording.histogram {
                        tr {
                            td .number { (bucket.peak) }
                            td .number { (bucket.live) }
                            td .number { (bucket.exited) }
                            td { span .bar.bare {
                                span .live style=(width(bucket.live, most)) {}
                                span .exited style=(width(bucket.exited, most)) {}
                            } }
                        }
                    }
                }
                table {
                    tr { th .number { "Peak" } th { "Thread" } }
                    @for thread in recording.threads.iter().take(THREADS) {
                        tr .item {
                            td .number { (thread.used) }
                            td {
                                (escaped(&thread.comm)) " (" (thread.tid) ")"
                                @if thread.exited { ", exited" }
                                @if let Some(label) = phrases::run_label(recording, thread.run) {
                                    ", " (escaped(&label))
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
