// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page's sections on sleeps.

use anyhow::Result;
use maud::{Markup, html};

use super::{flame_graph, omitted_count, width};
use crate::analyses::lock_trees;
use crate::model::recording::{Sleep, Sleeper, Sleeps, State, ThreadTime};
use crate::output::report::flame::FlameGraph;
use crate::output::report::phrases::{self, time};
use crate::output::report::sleep_phrases::{self as words, Backtraces};
use crate::output::report::sleeps::{
    Group, PLAIN_TITLES, TITLES, parts, starved_threads, top_threads,
};
use crate::output::terminal::escaped;

const THREADS: usize = 20;

pub fn sections(sleeps: &Sleeps, top: usize) -> Result<Markup> {
    let [leading, plain] = Group::split(sleeps);
    Ok(html! {
        (locks(sleeps, top))
        section #sleeps {
            h2 { "Sleeps" }
            p .caption { (phrases::sleep_totals(sleeps)) }
            (finished_list(&leading, top))
        }
        (in_progress_section(&leading, TITLES[1], top))
        @if !plain.finished.is_empty() {
            section { h2 { (PLAIN_TITLES[0]) } (finished_list(&plain, top)) }
        }
        (in_progress_section(&plain, PLAIN_TITLES[1], top))
        (flame_graph(
            "Flame graph of the sleeps",
            "A box is as wide as the time that threads slept below it.",
            &FlameGraph::of_sleeps(sleeps),
        )?)
        @if !sleeps.threads.is_empty() { (threads(&sleeps.threads)) }
        (cpu_waits(&sleeps.threads))
    })
}

fn locks(sleeps: &Sleeps, top: usize) -> Markup {
    let trees = lock_trees::find(sleeps);
    html! {
        @if !trees.is_empty() {
            section #locks {
                h2 { "Waits for locks" }
                @for tree in trees.iter().take(top) {
                    div .item {
                        p .note[tree.is_deadlock()] { b { (escaped(&words::tree_heading(tree))) } }
                        (lines(&words::tree_lines(tree, top)))
                    }
                }
                (omitted_count(trees.len(), top, "groups of waits"))
            }
        }
    }
}

/// The time of a whole bar.
fn scale(group: &Group<'_>) -> u64 {
    let totals = group.finished.iter().map(|sleep| sleep.total_ns);
    let counted = group.in_progress.iter().map(|sleeper| sleeper.counted_ns);
    totals.chain(counted).max().unwrap_or(0)
}

fn finished_list(group: &Group<'_>, top: usize) -> Markup {
    let scale = scale(group);
    html! {
        @for sleep in group.finished.iter().take(top) { (finished(sleep, scale)) }
        (omitted_count(group.finished.len(), top, "backtraces"))
    }
}

fn in_progress_section(group: &Group<'_>, title: &str, top: usize) -> Markup {
    let scale = scale(group);
    html! {
        @if !group.in_progress.is_empty() {
            section {
                h2 { (title) }
                @for sleeper in group.in_progress.iter().take(top) { (in_progress(sleeper, scale)) }
                (omitted_count(group.in_progress.len(), top, "threads"))
            }
        }
    }
}

fn bar(state: State, nanoseconds: u64, scale: u64) -> Markup {
    let colour = if state == State::D { "size3" } else { "live" };
    html! { span .bar { span class=(colour) style=(width(nanoseconds, scale)) {} } }
}

fn lines(lines: &[String]) -> Markup {
    html! { table .lines { @for line in lines { tr { td { (escaped(line)) } } } } }
}

fn finished(sleep: &Sleep, scale: u64) -> Markup {
    html! {
        details .sleep.item {
            summary {
                span .figure { (time(sleep.total_ns)) }
                span .who {
                    span .tag { (words::state(sleep.state, &sleep.place)) } " "
                    (escaped(sleep.comm.as_deref().unwrap_or_default()))
                }
                (bar(sleep.state, sleep.total_ns, scale))
                span .what { (escaped(&words::summary(&sleep.place))) }
            }
            p {
                "Count: " (sleep.count) ". Longest: " (time(sleep.max_ns))
                ". Waiting for a CPU after the wake-up: "
                (time(sleep.runqueue_ns)) "."
            }
            p {
                @for (from_us, count) in &sleep.histogram {
                    span .tag { (count) " from " (time(from_us.saturating_mul(1000))) } " "
                }
            }
            (lines(&words::place(&sleep.place, Backtraces::Whole)))
            @for (who, stack) in words::wakers(sleep, Backtraces::Whole) {
                p { "Woken by " (escaped(&who)) }
                @if !stack.is_empty() { (lines(&stack)) }
            }
        }
    }
}

fn in_progress(sleeper: &Sleeper, scale: u64) -> Markup {
    html! {
        details .sleep.item {
            summary {
                span .figure { (words::age(sleeper).replace("at least", "≥")) }
                span .who {
                    span .tag { (words::state(sleeper.state, &sleeper.place)) } " "
                    (escaped(&words::thread(sleeper)))
                }
                (bar(sleeper.state, sleeper.counted_ns, scale))
                span .what { (escaped(&words::summary(&sleeper.place))) }
            }
            (lines(&words::place(&sleeper.place, Backtraces::Whole)))
        }
    }
}

fn cpu_waits(threads: &[ThreadTime]) -> Markup {
    let starved = starved_threads(threads);
    html! {
        @if !starved.is_empty() {
            section {
                h2 { "The longest waits for a CPU" }
                table {
                    tr { th .number { "Waited" } th { "Thread" } th { "Ran instead" } }
                    @for thread in starved.iter().take(THREADS) {
                        tr .item {
                            td .number { (time(thread.cpu_waits_ns)) }
                            td { (escaped(&thread.comm)) " (" (thread.tid) ")" }
                            td { (escaped(&words::ran_instead(thread))) }
                        }
                    }
                }
            }
        }
    }
}

fn threads(threads: &[ThreadTime]) -> Markup {
    html! {
        section {
            h2 { "The longest-lived threads" }
            table {
                tr {
                    @for heading in ["Elapsed", "Running", "Runnable", "Asleep"] {
                        th .number { (heading) }
                    }
                    th { "Thread" }
                }
                @for thread in top_threads(threads, THREADS) {
                    tr .item {
                        @for part in parts(thread.times) { td .number { (part) } }
                        td { (escaped(&thread.comm)) " (" (thread.tid) ")" }
                    }
                }
            }
        }
    }
}
