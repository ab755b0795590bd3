// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds `stack_trace` tables in text, be it the kernel's own or a mail that quotes a log.
//!
//! A row is the words `INDEX) DEPTH SIZE LOCATION`, wherever they are in a line. That makes quote
//! marks, log prefixes and the kind of space irrelevant. Depths and sizes check each other, so a
//! damaged number costs its table, and rows that were cut out become one `[unknown]` row.

use anyhow::{Result, ensure};

use crate::model::recording::{Chain, Location, MAX_DEPTH, MAX_ROWS, Row, Stack, Task};
use crate::readers::text::lines;

/// The most rows of one file. Each takes ten times the memory of its text.
pub const MAX_ALL_ROWS: usize = 2_000_000;
/// How many words of a line are searched for a row.
const MAX_WORDS: usize = 1000;

/// The tables of a text.
#[derive(Default)]
pub struct Tables {
    pub chains: Vec<Chain>,
    /// Whether some table lacks its innermost rows, so that its stack was deeper than it shows.
    pub lacks_first_row: bool,
    /// What is wrong with each table that was left out.
    pub damaged: Vec<String>,
}

/// What the text before a table says about it.
#[derive(Default)]
struct Heading {
    stack: Stack,
    task: Option<Task>,
    /// Whether the column headings have been seen.
    has_columns: bool,
}

/// A row with the index that it has in its table.
struct NumberedRow<'a> {
    index: usize,
    /// The Depth and the Size as they were written.
    numbers: [&'a str; 2],
    row: Row,
}

#[derive(Default)]
struct Parser {
    tables: Tables,
    heading: Heading,
    rows: Vec<Row>,
    first_index: usize,
    last_index: usize,
    all_rows: usize,
    /// Whether the rows up to the next table belong to a damaged one.
    is_damaged: bool,
}

/// The tables of a text that a tracer wrote. Fails if one is damaged.
pub fn parse(text: &str) -> Result<Tables> {
    let tables = parse_pasted(text)?;
    ensure!(tables.damaged.is_empty(), "{}", tables.damaged[0]);
    Ok(tables)
}

/// The tables of any [plain](super::text::plain) text, without those that are damaged.
pub fn parse_pasted(text: &str) -> Result<Tables> {
    let mut parser = Parser::default();
    let mut lines = lines(text).zip(1..).peekable();
    while let Some((line, number)) = lines.next() {
        if let Some(task) = parse_task(line) {
            parser.end_table();
            parser.heading.task = Some(task);
            continue;
        }
        let mut words: Vec<&str> = split(line).collect();
        let Some(start) = find_numbers(&words) else {
            parser.read_heading(line, &words);
            continue;
        };
        // A mail program breaks a long row before its location or before the module's name.
        if let Some((next, _)) = lines.peek() {
            let next: Vec<&str> = split(next).filter(|word| !is_quote(word)).collect();
            let is_lone_module =
                matches!(next[..], [word] if word.starts_with('[') && word != "[snip]");
            if find_numbers(&next).is_none() && (words.len() == start + 3 || is_lone_module) {
                words.extend(next);
            }
        }
        match parse_row(&words[start..]) {
            Some(numbered) if parser.expects(&numbered) => parser.push(numbered, number)?,
            _ => {}
        }
    }
    parser.end_table();
    Ok(parser.tables)
}

fn split(line: &str) -> impl Iterator<Item = &str> {
    line.split_whitespace().take(MAX_WORDS)
}

fn is_quote(word: &str) -> bool {
    word.chars().all(|c| matches!(c, '>' | '|' | ':' | '#'))
}

/// The number that ends `12)`, `>12)` or `[1.5]12)`.
fn parse_index(word: &str) -> Option<usize> {
    let word = word.strip_suffix(')')?;
    let prefix = word.trim_end_matches(|c: char| c.is_ascii_digit());
    word[prefix.len()..].parse().ok()
}

fn find_numbers(words: &[&str]) -> Option<usize> {
    // An old tracer's Size can be negative, which shows that the table is wrong.
    let is_number = |word: &str| word.parse::<i128>().is_ok() && !word.starts_with('+');
    (words.windows(3))
        .position(|w| parse_index(w[0]).is_some() && is_number(w[1]) && is_number(w[2]))
}

fn parse_row<'a>(words: &[&'a str]) -> Option<NumberedRow<'a>> {
    let number = |word: &str| word.parse().unwrap_or(u64::MAX);
    let location = Location::parse(&words[3..])?;
    Some(NumberedRow {
        index: parse_index(words[0])?,
        numbers: [words[1], words[2]],
        row: Row::new(number(words[1]), number(words[2]), location),
    })
}

/// Reads `# 1: depth 4088 pid 68 cpu 1 time 12.334364 comm NAME` of `stack_trace_top`.
fn parse_task(line: &str) -> Option<Task> {
    let (fields, comm) = line.split_once("comm")?;
    let words: Vec<&str> = split(fields).collect();
    let [.., "depth", _, "pid", pid, "cpu", cpu, "time", time] = words[..] else {
        return None;
    };
    Some(Task {
        comm: comm.trim().to_owned(),
        pid: pid.parse().ok()?,
        cpu: cpu.parse().ok()?,
        time_us: time.replace('.', "").parse().ok()?,
    })
}

impl Parser {
    fn read_heading(&mut self, line: &str, words: &[&str]) {
        let is_warning = line.contains("rust_stack_tracer:") && words.contains(&"interrupt");
        if is_warning || (words.last()).is_some_and(|word| word.ends_with("stack_trace_irq")) {
            self.end_table();
            self.heading.stack = Stack::Interrupt;
        } else if words
            .windows(3)
            .any(|w| w[0].ends_with("Depth") && w[1..] == ["Size", "Location"])
        {
            self.end_table();
            // Two sets of column headings in a row mean that the first table was empty.
            if self.heading.has_columns {
                self.heading = Heading::default();
            }
            self.heading.has_columns = true;
        }
    }

    /// Whether `numbered` is a row, and not a sentence such as `1) 16 32 or more`.
    fn expects(&self, numbered: &NumberedRow<'_>) -> bool {
        let is_next = match self.rows.last() {
            Some(_) => numbered.index.checked_sub(1) == Some(self.last_index),
            None => numbered.index == 0 && self.heading.has_columns,
        };
        is_next || numbered.row.location.cannot_be_prose()
    }

    fn push(&mut self, numbered: NumberedRow<'_>, line: usize) -> Result<()> {
        self.all_rows += 1;
        ensure!(
            self.all_rows <= MAX_ALL_ROWS,
            "line {line}: it has more than the limit of {MAX_ALL_ROWS} rows; split the file"
        );
        if numbered.index <= self.last_index {
            self.end_table();
        }
        let index = numbered.index;
        if !self.is_damaged
            && let Err(error) = self.add_row(numbered)
        {
            self.tables.damaged.push(format!("line {line}: {error}"));
            (self.rows, self.heading, self.is_damaged) = (Vec::new(), Heading::default(), true);
        }
        self.last_index = index;
        Ok(())
    }

    fn add_row(&mut self, numbered: NumberedRow<'_>) -> Result<()> {
        let NumberedRow {
            index,
            numbers: [depth, size],
            row,
        } = numbered;
        ensure!(
            row.size <= row.depth && row.depth <= MAX_DEPTH,
            "no stack has a frame of {size} bytes at a depth of {depth}"
        );
        match self.rows.last().map(|last| last.depth - last.size) {
            None => self.first_index = index,
            Some(expected) if expected == row.depth => {}
            Some(expected) => {
                ensure!(
                    index - self.last_index > 1 && row.depth < expected,
                    "the Depth is {depth}, but the row before leaves {expected}; the table is \
                     damaged, or was read while it changed"
                );
                self.push_unknown(expected, expected - row.depth);
            }
        }
        ensure!(
            self.rows.len() < MAX_ROWS - 1,
            "a table has fewer than {MAX_ROWS} rows"
        );
        self.rows.push(row);
        Ok(())
    }

    fn push_unknown(&mut self, depth: u64, size: u64) {
        self.rows.push(Row::new(depth, size, Location::unknown()));
    }

    fn end_table(&mut self) {
        self.is_damaged = false;
        let Some(rest) = self.rows.last().map(|last| last.depth - last.size) else {
            return;
        };
        self.tables.lacks_first_row |= self.first_index > 0;
        if rest > 0 {
            self.push_unknown(rest, rest);
        }
        let Heading { stack, task, .. } = std::mem::take(&mut self.heading);
        let rows = self.rows.drain(..).collect();
        self.tables.chains.push(Chain::new(stack, task, rows));
    }
}
