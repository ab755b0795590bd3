// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page's sections on what a kernel's log says of stacks.

use maud::{Markup, html};

use super::omitted_count;
use super::stacks::{Labels, bar, table};
use crate::model::recording::{Backtrace, OwnCode, Recording};
use crate::output::report::{backtraces, rows};
use crate::output::terminal::escaped;

/// How many backtraces are open when the page loads.
const OPEN: usize = 3;

pub fn sections(recording: &Recording, own: &OwnCode, top: usize) -> Markup {
    let count = recording.logged_threads().count();
    html! {
        @if !recording.backtraces.is_empty() {
            section {
                h2 { "Backtraces" }
                @for wait in backtraces::waits(recording) { p .note { (escaped(&wait)) } }
                @for (index, backtrace) in backtraces::top(recording, top).into_iter().enumerate() {
                    details .backtrace.item open[index < OPEN] { (entry(recording, own, backtrace)) }
                }
                (omitted_count(recording.backtraces.len(), top, "backtraces"))
            }
        }
        @if let Some(highest) = backtraces::highest_peak(recording) {
            section {
                h2 { "Threads by their peak in the log" }
                p .caption { (escaped(&highest)) }
                table {
                    tr { th .number { "Peak" } th .number { "Left" } th { "Thread" } }
                    @for (thread, left) in recording.logged_threads().take(top) {
                        tr .item {
                            td .number { (thread.used) }
                            td .number { (left) }
                            td { (escaped(&backtraces::thread_name(thread))) }
                        }
                    }
                }
                (omitted_count(count, top, "threads"))
            }
        }
    }
}

fn entry(recording: &Recording, own: &OwnCode, backtrace: &Backtrace) -> Markup {
    let stack_size = recording.runs[backtrace.run].stack_size;
    let chain = rows::as_chain(backtrace, stack_size);
    html! {
        summary {
            b { (escaped(&backtraces::title(recording, backtrace))) }
            @if chain.depth > 0 { (bar(&chain.rows, own, stack_size.max(chain.depth), Labels::Shown)) }
        }
        (table(&rows::of_backtrace(backtrace, stack_size), own, "Location"))
        @if let Some(caveat) = backtraces::caveat(recording, backtrace) { p .note { (caveat) } }
    }
}
