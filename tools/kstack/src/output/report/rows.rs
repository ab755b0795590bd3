// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rows of any chain as reports show them: each cycle once, and the bytes that are unknown.

use crate::model::cycle;
use crate::model::recording::{
    Backtrace, BacktraceFrame, Chain, Location, MAX_ROWS, OnTop, Row, Variable,
};
use crate::model::source::SourceFrame;

/// A frame, of which only the location need be known.
#[derive(Clone)]
pub struct ShownRow<'a> {
    pub depth: Option<u64>,
    pub size: Option<u64>,
    /// Whether `size` is only the least.
    pub at_least: bool,
    pub location: Location,
    pub source: &'a [SourceFrame],
    pub locals: &'a [Variable],
    /// How many frames it stands for: the turns of its cycle, or else 1.
    pub turns: usize,
    /// The bytes of all those frames.
    pub bytes: u64,
    /// Describes the rows that end with this one: a cycle's first turn, or what landed on top.
    pub remark: Option<String>,
}

impl<'a> ShownRow<'a> {
    fn new(
        size: Option<u64>,
        location: &Location,
        source: &'a [SourceFrame],
        locals: &'a [Variable],
    ) -> Self {
        Self {
            depth: None,
            size,
            at_least: false,
            location: location.clone(),
            source,
            locals,
            turns: 1,
            bytes: size.unwrap_or(0),
            remark: None,
        }
    }

    pub fn of_row(row: &'a Row) -> Self {
        Self {
            depth: Some(row.depth),
            ..Self::new(Some(row.size), &row.location, &row.source, &row.locals)
        }
    }

    fn of_frame(frame: &'a BacktraceFrame) -> Self {
        Self {
            at_least: frame.at_least,
            ..Self::new(frame.size, &frame.location, &frame.source, &frame.locals)
        }
    }

    fn is_exact(&self) -> bool {
        self.size.is_some() && !self.at_least
    }

    pub fn depth_cell(&self) -> String {
        self.depth
            .map_or_else(String::new, |depth| depth.to_string())
    }

    pub fn size_cell(&self) -> String {
        match self.size {
            Some(size) if self.at_least => format!("{size}+"),
            Some(size) => size.to_string(),
            None => "?".to_owned(),
        }
    }
}

pub fn of_chain(chain: &Chain, stack_size: u64) -> Vec<ShownRow<'_>> {
    let mut rows = Vec::from_iter(chain.rows.iter().map(ShownRow::of_row));
    if let Some(OnTop {
        rows: count,
        bytes,
        cause,
    }) = OnTop::of(&chain.rows)
    {
        let below = chain.depth - bytes;
        rows[count - 1].remark = Some(format!(
            "^ {cause} on top: {bytes} bytes, and {below} without it"
        ));
    }
    fold(rows, stack_size)
}

pub fn of_peak(frames: &[BacktraceFrame], stack_size: u64) -> Vec<ShownRow<'_>> {
    fold(frames.iter().map(ShownRow::of_frame).collect(), stack_size)
}

pub fn of_backtrace(backtrace: &Backtrace, stack_size: u64) -> Vec<ShownRow<'_>> {
    let mut rows = Vec::from_iter(backtrace.frames.iter().map(ShownRow::of_frame));
    let sized = backtrace.sized_bytes();
    let Some(depth) = backtrace.depth(stack_size).filter(|_| !backtrace.guessed) else {
        return fold(rows, stack_size);
    };
    // A list has whole frames, but the last function may have faulted before it had all of its own.
    let excess = sized.saturating_sub(depth);
    if let Some(size) = rows[0].size.and_then(|size| size.checked_sub(excess)) {
        (rows[0].size, rows[0].bytes) = (Some(size), size);
    }
    if depth > sized && sized > 0 {
        let rest = ShownRow::new(Some(depth - sized), &Location::unknown(), &[], &[]);
        // The bytes go where the text was cut, if nothing else can have them.
        let mut unsized_rows = (0..rows.len()).filter(|&index| rows[index].size.is_none());
        match (unsized_rows.next(), unsized_rows.next()) {
            (Some(index), None) if rows[index].location.is_unknown() => rows[index] = rest,
            _ => rows.push(rest),
        }
    }
    // A row's depth is known while those of all rows further in are.
    let mut next_depth = Some(depth);
    for row in &mut rows {
        row.depth = next_depth;
        next_depth = next_depth
            .filter(|_| row.is_exact())
            .and_then(|it| it.checked_sub(row.bytes));
    }
    fold(rows, stack_size)
}

/// The rows that have bytes as a chain, for a bar or a flame graph.
pub fn as_chain(backtrace: &Backtrace, stack_size: u64) -> Chain {
    let shown = of_backtrace(backtrace, stack_size);
    let (mut rows, mut depth): (Vec<Row>, u64) = (Vec::new(), 0);
    for row in shown.into_iter().rev().filter(|row| row.bytes > 0) {
        depth += row.bytes;
        if rows.len() < MAX_ROWS {
            rows.push(Row::new(depth, row.bytes, row.location));
        } else if let Some(last) = rows.last_mut() {
            *last = Row::new(depth, last.size + row.bytes, Location::unknown());
        }
    }
    rows.reverse();
    Chain {
        run: backtrace.run,
        ..Chain::new(backtrace.stack, None, rows)
    }
}

/// Leaves out all but the first turn of each cycle.
pub fn fold(rows: Vec<ShownRow<'_>>, stack_size: u64) -> Vec<ShownRow<'_>> {
    let name = |row: &ShownRow<'_>| row.location.symbol().map(|_| row.location.name());
    let mut names: Vec<Option<String>> = rows.iter().map(name).collect();
    // The innermost frame is often not yet whole. It is then no part of a turn.
    let again = (1..rows.len()).find(|&index| names[index] == names[0]);
    if again.is_some_and(|index| rows[index].size != rows[0].size) {
        names[0] = None;
    }
    let named_bytes: u64 = rows
        .iter()
        .filter(|row| !row.location.is_unknown())
        .map(|row| row.bytes)
        .sum();
    let is_whole = rows
        .iter()
        .all(|row| row.is_exact() && !row.location.is_unknown());

    let (mut folded, mut next) = (Vec::new(), 0);
    for cycle in cycle::find(&names) {
        folded.extend_from_slice(&rows[next..cycle.start]);
        let frames = &rows[cycle.start..cycle.end()];
        for (index, row) in frames[..cycle.length].iter().enumerate() {
            let bytes = frames[index..]
                .iter()
                .step_by(cycle.length)
                .map(|it| it.bytes)
                .sum();
            folded.push(ShownRow {
                turns: cycle.turns,
                bytes,
                ..row.clone()
            });
        }
        let bytes: u64 = frames.iter().map(|row| row.bytes).sum();
        let room = Room {
            bytes: stack_size.saturating_sub(named_bytes - bytes),
            is_exact: is_whole,
        };
        if let Some(last) = folded.last_mut() {
            last.remark = Some(describe(frames, cycle.length, room));
        }
        next = cycle.end();
    }
    folded.extend_from_slice(&rows[next..]);
    folded
}

/// The part of a stack that the other frames leave to a cycle.
struct Room {
    bytes: u64,
    is_exact: bool,
}

fn describe(frames: &[ShownRow<'_>], length: usize, room: Room) -> String {
    let turn_bytes = frames
        .chunks(length)
        .map(|turn| turn.iter().map(|row| row.bytes).sum::<u64>());
    let (least, most) = (
        turn_bytes.clone().min().unwrap_or(0),
        turn_bytes.clone().max().unwrap_or(0),
    );
    let functions = match length {
        1 => "this function".to_owned(),
        _ => format!("these {length} functions"),
    };
    let cycle = format!("^ a cycle of {functions}, {} times", frames.len() / length);
    if least == 0 {
        return cycle;
    }
    let is_exact = frames.iter().all(ShownRow::is_exact);
    let at_least = if is_exact { "" } else { "at least " };
    let turn = if least == most {
        least.to_string()
    } else {
        format!("{least} to {most}")
    };
    let at_most = if room.is_exact && least == most {
        ""
    } else {
        "at most "
    };
    format!(
        "{cycle}: {at_least}{turn} bytes a turn, {} in all; {at_most}{} turns fit",
        turn_bytes.sum::<u64>(),
        room.bytes / least
    )
}
