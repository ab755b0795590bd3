// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The entry points of the user's own code as a table.

use std::io::{Result, Write};

use super::write_omitted_count;
use crate::analyses::coverage::{Coverage, EntryPoint, Status};
use crate::model::names;
use crate::output::terminal::Align::{self, Left, Right};
use crate::output::terminal::{BOLD, Output, PLAIN, Table, WARNING};

/// A table has at least this many rows, so that most drivers' entry points that never ran are in it.
const MIN_ROWS: usize = 50;

pub const COLUMNS: [(&str, Align); 6] = [
    ("ENTERED", Right),
    ("ADDED", Right),
    ("OWN WORST", Right),
    ("WORST", Right),
    ("ENTRY POINT", Left),
    ("NOTE", Left),
];

pub fn title(coverage: &Coverage) -> String {
    let owner = (coverage.module.as_ref()).map_or("the kernel".to_owned(), |it| format!("[{it}]"));
    let all = &coverage.entry_points;
    let ran = all
        .iter()
        .filter(|(_, it)| it.status == Status::Ran)
        .count();
    match coverage.functions {
        Some((functions_ran, functions)) => format!(
            "Entry points of {owner}: {ran} of {} ran, and {functions_ran} of its {functions} functions",
            all.len()
        ),
        None => format!("Entry points of {owner} that ran"),
    }
}

pub fn cells(coverage: &Coverage, name: &str, entry_point: &EntryPoint) -> [String; 6] {
    let cell = |bytes: Option<u64>| bytes.map_or_else(String::new, |it| it.to_string());
    let more = if coverage.added_is_least && entry_point.added.is_some() {
        "+"
    } else {
        ""
    };
    [
        cell(entry_point.entered),
        cell(entry_point.added) + more,
        cell(entry_point.own_worst) + if entry_point.can_be_deeper { "+" } else { "" },
        cell(entry_point.worst),
        names::brief(name).into_owned(),
        match entry_point.status {
            Status::Ran => "",
            Status::NeverRan => "never ran",
            Status::NotSeen => "not seen",
        }
        .to_owned(),
    ]
}

pub fn write(coverage: &Coverage, top: usize, out: &mut Output) -> Result<()> {
    let top = top.max(MIN_ROWS);
    let mut table = Table::new(COLUMNS);
    for (name, entry_point) in coverage.entry_points.iter().take(top) {
        let style = if entry_point.status == Status::Ran {
            PLAIN
        } else {
            WARNING
        };
        table.row(style, cells(coverage, name, entry_point));
    }
    writeln!(out)?;
    out.line(BOLD, &title(coverage))?;
    table.write(out)?;
    write_omitted_count(out, coverage.entry_points.len(), top, "entry points")
}
