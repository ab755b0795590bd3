// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A recording's sleeps as tables.

use std::cmp::Reverse;
use std::io::{Result, Write};

use super::phrases::{self, time};
use super::sleep_phrases::{self as words, Backtraces};
use super::write_omitted_count;
use crate::analyses::lock_trees;
use crate::model::recording::{Sleep, Sleeper, Sleeps, State, ThreadTime, Times, is_plain_wait};
use crate::output::terminal::Align::{Left, Right};
use crate::output::terminal::{BAD, BOLD, Output, PLAIN, Table};

/// Some of a recording's sleeps, which are ranked among themselves.
#[derive(Default)]
pub struct Group<'a> {
    pub finished: Vec<&'a Sleep>,
    pub in_progress: Vec<&'a Sleeper>,
}

impl<'a> Group<'a> {
    /// Returns the sleeps that lead, and the plain waits. Only the whole system has the latter, since
    /// a process that was asked for is of interest whatever it waits for.
    pub fn split(sleeps: &'a Sleeps) -> [Self; 2] {
        let is_system = sleeps.threads.is_empty();
        let mut groups = [Self::default(), Self::default()];
        for sleep in &sleeps.finished {
            let is_plain = is_system && is_plain_wait(sleep.state, &sleep.place);
            groups[usize::from(is_plain)].finished.push(sleep);
        }
        for sleeper in &sleeps.in_progress {
            let is_plain = is_system && is_plain_wait(sleeper.state, &sleeper.place);
            groups[usize::from(is_plain)].in_progress.push(sleeper);
        }
        groups
    }

    fn total_ns(&self) -> u64 {
        (self.finished.iter().map(|sleep| sleep.total_ns))
            .chain(self.in_progress.iter().map(|sleeper| sleeper.counted_ns))
            .fold(0, u64::saturating_add)
    }

    fn write(
        &self,
        titles: [&str; 2],
        top: usize,
        backtraces: Backtraces,
        out: &mut Output,
    ) -> Result<()> {
        write_finished(self, titles[0], top, backtraces, out)?;
        write_in_progress(&self.in_progress, titles[1], top, backtraces, out)
    }
}

pub const TITLES: [&str; 2] = ["Finished sleeps", "Still asleep"];
pub const PLAIN_TITLES: [&str; 2] = [
    "Finished waits for work, input or a timer",
    "Still waiting for work, input or a timer",
];

pub fn write(sleeps: &Sleeps, top: usize, backtraces: Backtraces, out: &mut Output) -> Result<()> {
    write_locks(sleeps, top, out)?;
    write_threads(&sleeps.threads, top, out)?;
    write_cpu_waits(&sleeps.threads, top, out)?;
    let [leading, plain] = Group::split(sleeps);
    leading.write(TITLES, top, backtraces, out)?;
    let is_alone = leading.finished.is_empty() && leading.in_progress.is_empty();
    plain.write(
        PLAIN_TITLES,
        if is_alone { top } else { top.div_ceil(3) },
        backtraces,
        out,
    )?;
    writeln!(out, "\n{}", phrases::sleep_totals(sleeps))
}

fn write_locks(sleeps: &Sleeps, top: usize, out: &mut Output) -> Result<()> {
    let trees = lock_trees::find(sleeps);
    if trees.is_empty() {
        return Ok(());
    }
    write_title("Waits for locks", out)?;
    for (index, tree) in trees.iter().take(top).enumerate() {
        if index != 0 {
            writeln!(out)?;
        }
        let style = if tree.is_deadlock() { BAD } else { PLAIN };
        out.line(style, &words::tree_heading(tree))?;
        for line in words::tree_lines(tree, top) {
            out.line(PLAIN, &line)?;
        }
    }
    write_omitted_count(out, trees.len(), top, "groups of waits")
}

fn write_title(title: &str, out: &mut Output) -> Result<()> {
    writeln!(out)?;
    out.line(BOLD, title)
}

/// The first thread, which is the one that was asked for, and then the longest-lived.
pub fn top_threads(threads: &[ThreadTime], top: usize) -> Vec<&ThreadTime> {
    let mut chosen: Vec<&ThreadTime> = threads.iter().collect();
    let others = chosen.get_mut(1..).unwrap_or_default();
    others.sort_by_key(|thread| Reverse(thread.times.elapsed_ns));
    chosen.truncate(top);
    chosen
}

/// The elapsed, running, runnable and sleeping time, as text.
pub fn parts(times: Times) -> [String; 4] {
    let asleep = times.slept_ns.saturating_add(times.sleeping_ns);
    [
        times.elapsed_ns,
        times.running_ns,
        times.runnable_ns,
        asleep,
    ]
    .map(time)
}

fn write_threads(threads: &[ThreadTime], top: usize, out: &mut Output) -> Result<()> {
    if threads.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([
        ("ELAPSED", Right),
        ("RUNNING", Right),
        ("RUNNABLE", Right),
        ("ASLEEP", Right),
        ("THREAD", Left),
    ]);
    let mut add = |times, name| {
        let [elapsed, running, runnable, asleep] = parts(times);
        table.row(PLAIN, [elapsed, running, runnable, asleep, name]);
    };
    for thread in top_threads(threads, top) {
        add(thread.times, format!("{} ({})", thread.comm, thread.tid));
    }
    if threads.len() > 1 {
        let count = threads
            .iter()
            .map(|thread| thread.count)
            .fold(0, u64::saturating_add);
        let sum = threads
            .iter()
            .fold(Times::default(), |sum, thread| sum + thread.times);
        add(sum, format!("all {count} threads"));
    }
    write_title("Threads", out)?;
    table.write(out)
}

/// The threads that waited long enough for a CPU to matter, the longest first.
pub fn starved_threads(threads: &[ThreadTime]) -> Vec<&ThreadTime> {
    let matters = |it: &&ThreadTime| it.cpu_waits_ns >= (it.times.elapsed_ns / 100).max(1_000_000);
    let mut chosen = Vec::from_iter(threads.iter().filter(matters));
    chosen.sort_by_key(|thread| Reverse(thread.cpu_waits_ns));
    chosen
}

fn write_cpu_waits(threads: &[ThreadTime], top: usize, out: &mut Output) -> Result<()> {
    let starved = starved_threads(threads);
    if starved.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([("WAITED", Right), ("THREAD", Left), ("RAN INSTEAD", Left)]);
    for thread in starved.iter().take(top) {
        let name = format!("{} ({})", thread.comm, thread.tid);
        table.row(
            PLAIN,
            [time(thread.cpu_waits_ns), name, words::ran_instead(thread)],
        );
    }
    write_title("Waits for a CPU", out)?;
    table.write(out)?;
    write_omitted_count(out, starved.len(), top, "threads")
}

/// Adds a row that starts with `cells`, and whose last `M` columns go on for each of `lines`.
fn add_rows<const N: usize, const M: usize>(
    table: &mut Table<N>,
    cells: impl IntoIterator<Item = String>,
    lines: impl IntoIterator<Item = [String; M]>,
) {
    let mut cells = cells.into_iter();
    for line in lines {
        let mut row = std::array::from_fn(|_| cells.next().unwrap_or_default());
        row[N - M..].clone_from_slice(&line);
        table.row(PLAIN, row);
    }
}

/// The cells under WOKEN BY and WHERE.
fn sleep_lines(sleep: &Sleep, backtraces: Backtraces) -> Vec<[String; 2]> {
    let mut lines = Vec::from_iter(
        words::place(&sleep.place, backtraces)
            .into_iter()
            .map(|it| [String::new(), it]),
    );
    let has_stacks = sleep.wakers.iter().any(|share| !share.frames.is_empty());
    let first = if has_stacks { lines.len() } else { 0 };
    let wakers = words::wakers(sleep, backtraces).into_iter();
    let wakers = wakers.flat_map(|(who, stack)| {
        let (mut who, rows) = (Some(who), stack.len().max(1));
        let mut stack = stack.into_iter();
        (0..rows).map(move |_| (who.take().unwrap_or_default(), stack.next()))
    });
    for (index, (who, from)) in (first..).zip(wakers) {
        if index == lines.len() {
            lines.push([String::new(), from.unwrap_or_default()]);
        }
        lines[index][0] = who;
    }
    lines
}

fn write_finished(
    group: &Group<'_>,
    title: &str,
    top: usize,
    backtraces: Backtraces,
    out: &mut Output,
) -> Result<()> {
    if group.finished.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([
        ("TOTAL", Right),
        ("SHARE", Right),
        ("COUNT", Right),
        ("LONGEST", Right),
        ("STATE", Left),
        ("THREAD", Left),
        ("WOKEN BY", Left),
        ("WHERE", Left),
    ]);
    let total = group.total_ns();
    for sleep in group.finished.iter().take(top) {
        let cells = [
            time(sleep.total_ns),
            phrases::percent(sleep.total_ns, total),
            sleep.count.to_string(),
            time(sleep.max_ns),
            words::state(sleep.state, &sleep.place),
            sleep.comm.clone().unwrap_or_default(),
        ];
        add_rows(&mut table, cells, sleep_lines(sleep, backtraces));
    }
    write_title(title, out)?;
    table.write(out)?;
    write_omitted_count(out, group.finished.len(), top, "backtraces")
}

fn write_in_progress(
    sleepers: &[&Sleeper],
    title: &str,
    top: usize,
    backtraces: Backtraces,
    out: &mut Output,
) -> Result<()> {
    if sleepers.is_empty() {
        return Ok(());
    }
    let mut table = Table::new([
        ("FOR", Right),
        ("STATE", Left),
        ("THREAD", Left),
        ("WHERE", Left),
    ]);
    for sleeper in sleepers.iter().take(top) {
        let woken = if sleeper.woken { ", woken" } else { "" };
        let state = words::state(sleeper.state, &sleeper.place) + woken;
        // A stuck thread is in state D, and its whole backtrace shows why. A freezer's shows nothing.
        let backtraces = if sleeper.state == State::D && !sleeper.place.frozen {
            Backtraces::Whole
        } else {
            backtraces
        };
        let lines = words::place(&sleeper.place, backtraces).into_iter();
        let cells = [words::age(sleeper), state, words::thread(sleeper)];
        add_rows(&mut table, cells, lines.map(|line| [line]));
    }
    write_title(title, out)?;
    table.write(out)?;
    write_omitted_count(out, sleepers.len(), top, "threads")
}
