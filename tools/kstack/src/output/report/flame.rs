// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Flame graphs of chains and of sleeps.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::sleep_phrases::CUT;
use super::{backtraces, rows};
use crate::model::recording::{Chain, Location, Place, Recording, Sleeps};
use crate::output::terminal::escaped;

/// The height of a level, in pixels.
const LEVEL: usize = 17;

/// What inferno calls the box above all others.
const ROOT: &str = "";

/// The box between a sleeper and its waker.
const WOKEN_BY: &str = "[woken by]";

/// The sizes from which a frame is drawn in the next colour.
pub const SIZE_CLASSES: [u64; 3] = [128, 256, 512];
/// The colour of each size class. Black text is readable on all of them.
pub const COLOURS: [Color; 4] = [
    Color::new(0xa9, 0xc7, 0xe6),
    Color::new(0xf3, 0xd8, 0x7a),
    Color::new(0xf6, 0xa8, 0x5c),
    Color::new(0xf0, 0x70, 0x70),
];

pub fn size_class(size: u64) -> usize {
    SIZE_CLASSES.partition_point(|&from| from <= size)
}

/// Stacks, outermost frame first, with their weights.
pub struct FlameGraph {
    weights: BTreeMap<Vec<String>, u64>,
    title: &'static str,
    unit: &'static str,
    /// The size class of each name's largest frame. A name that is not here is in class 0.
    classes: BTreeMap<String, usize>,
}

impl FlameGraph {
    /// Each frame weighs its own size, so a box is as wide as the bytes in and below it. Chains share no
    /// boxes, since they were never on one stack together.
    pub fn of_stacks(recording: &Recording, top: usize) -> Self {
        let logged = backtraces::top(recording, top).into_iter();
        let logged: Vec<Chain> = logged
            .map(|it| rows::as_chain(it, recording.runs[it.run].stack_size))
            .collect();
        let chains = Vec::from_iter(recording.top_chains(top).into_iter().chain(&logged));
        let mut graph = Self {
            weights: BTreeMap::new(),
            title: "Stack use",
            unit: "bytes",
            classes: BTreeMap::new(),
        };
        // Names of one length sort as their numbers do.
        let digits = chains.len().to_string().len();
        for (number, chain) in (1..).zip(&chains) {
            let mut stack = vec![match chains.len() {
                1 => format!("[{}]", chain.stack.name()),
                _ => format!("[{number:0digits$}: {}]", chain.stack.name()),
            }];
            for row in chain.rows.iter().rev() {
                let name = frame_name(&row.location.name());
                let class = graph.classes.entry(name.clone()).or_default();
                *class = size_class(row.size).max(*class);
                stack.push(name);
                graph.add(stack.clone(), row.size);
            }
        }
        graph
    }

    pub fn of_sleeps(sleeps: &Sleeps) -> Self {
        let mut graph = Self {
            weights: BTreeMap::new(),
            title: "Time off the CPU",
            unit: "us",
            classes: BTreeMap::new(),
        };
        // Earlier releases did not name the threads of the whole system's finished sleeps. Drop the
        // names of their sleeps in progress too, so that both kinds share their boxes.
        let has_names = sleeps.finished.iter().all(|sleep| sleep.comm.is_some());
        let finished =
            (sleeps.finished.iter()).map(|s| (s.comm.as_ref(), &s.place, s.total_ns, &*s.wakers));
        let in_progress =
            (sleeps.in_progress.iter()).map(|s| (Some(&s.comm), &s.place, s.counted_ns, &[][..]));
        for (comm, place, mut nanoseconds, wakers) in finished.chain(in_progress) {
            let mut stack = Vec::from_iter(comm.filter(|_| has_names).cloned());
            stack.extend(sleeper_names(place));
            // A waker's stack goes on from the sleeper's, innermost frame first.
            for share in wakers.iter().filter(|share| !share.frames.is_empty()) {
                let names = (stack.iter().cloned())
                    .chain([WOKEN_BY.to_owned()])
                    .chain(share.frames.iter().map(Location::name))
                    .chain(share.cut.then(|| CUT.to_owned()))
                    .chain([share.who.name().to_owned()]);
                graph.add(
                    names.map(|name| frame_name(&name)).collect(),
                    share.time_ns / 1000,
                );
                nanoseconds = nanoseconds.saturating_sub(share.time_ns);
            }
            graph.add(
                stack.iter().map(|name| frame_name(name)).collect(),
                nanoseconds / 1000,
            );
        }
        graph.add(vec!["[evicted]".to_owned()], sleeps.evicted_ns / 1000);
        graph
    }

    fn add(&mut self, stack: Vec<String>, weight: u64) {
        // 35 years in microseconds. The limit keeps the graph's sums from overflowing, whatever a
        // file claims.
        const MAX_WEIGHT: u64 = 1 << 50;
        if weight > 0 {
            let sum = self.weights.entry(stack).or_default();
            *sum = sum.saturating_add(weight).min(MAX_WEIGHT);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn folded(&self) -> impl DoubleEndedIterator<Item = String> {
        (self.weights.iter()).map(|(stack, weight)| format!("{} {weight}", stack.join(";")))
    }

    /// The graph as a standalone SVG file, with its own search and zoom.
    pub fn svg(&self) -> Result<String> {
        let mut palette = PaletteMap::default();
        for name in self
            .weights
            .keys()
            .flatten()
            .map(String::as_str)
            .chain([ROOT])
        {
            palette.insert(name, COLOURS[self.classes.get(name).copied().unwrap_or(0)]);
        }
        let mut options = Options::default();
        options.title = self.title.to_owned();
        options.count_name = self.unit.to_owned();
        options.palette_map = Some(&mut palette);
        // Draw callees below their callers, as a stack grows.
        options.direction = Direction::Inverted;
        options.frame_height = LEVEL;
        options.text_truncate_direction = TextTruncateDirection::Right;
        // A flame chart keeps the order of the lines, reversed. Sorted as text, `f.cold` would
        // split the box of `f` in two.
        options.flame_chart = true;
        let lines: Vec<String> = self.folded().rev().collect();
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        Ok(String::from_utf8(svg)?)
    }

    /// Only the boxes, for a page that brings its own script, and the range of `y` that they take.
    pub fn boxes(&self) -> Result<(String, std::ops::Range<usize>)> {
        let svg = self.svg()?;
        let cut = || {
            let (_, frames) = svg.split_once(r#"<svg id="frames""#)?;
            let boxes = frames.split_once('>')?.1.split_once("</svg>")?.0;
            let rectangles = boxes.split("<rect ").skip(1);
            let tops = rectangles
                .filter_map(|r| r.split_once(r#" y=""#)?.1.split('"').next()?.parse().ok());
            let tops: Vec<usize> = tops.collect();
            Some((
                boxes.to_owned(),
                *tops.iter().min()?..tops.iter().max()? + LEVEL,
            ))
        };
        cut().context("the flame graph has no boxes")
    }
}

/// The boxes of a sleep, outermost first.
fn sleeper_names(place: &Place) -> Vec<String> {
    let mut names = Vec::new();
    if let Some(user) = &place.user {
        names.extend(user.cut.then(|| CUT.to_owned()));
        names.extend(user.frames.iter().rev().map(Location::name));
        names.extend(user.futex.iter().map(|futex| format!("[futex {futex}]")));
    }
    if place.frames.is_empty() {
        names.push(Location::unknown().name());
    } else if place.cut {
        names.push(CUT.to_owned());
    }
    names.extend(place.frames.iter().rev().map(Location::name));
    names.extend(place.frozen.then(|| "[frozen]".to_owned()));
    names
}

/// `name` without the characters that have a meaning in a folded line, or that XML forbids.
fn frame_name(name: &str) -> String {
    let name = escaped(name)
        .replace(';', ",")
        .replace(['\u{fffe}', '\u{ffff}'], "?");
    // A number after a space would be a weight, and `# ` would start a comment.
    let is_weight = |word: &str| {
        word.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    if name.trim().is_empty() {
        "_".to_owned()
    } else if name.trim_start().starts_with("# ")
        || name.split_whitespace().next_back().is_some_and(is_weight)
    {
        name.replace(char::is_whitespace, "_")
    } else {
        name
    }
}
