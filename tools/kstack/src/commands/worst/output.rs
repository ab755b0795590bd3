// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Static chains as JSON and as tables.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;

use crate::analyses::graph::{Chain, ReasonKind};
use crate::commands::binaries::BinaryColumn;
use crate::model::names;
use crate::output::report::write_omitted_count;
use crate::output::terminal::{Align, BOLD, Output, PLAIN, Table, WARNING};
use crate::readers::program::Program;

#[derive(Serialize)]
pub struct Report<'a> {
    pub format: u32,
    /// How many chains there are before `--top`.
    pub count: usize,
    /// Whether the paths that report errors, and those that wander, are among them.
    pub all_paths: bool,
    pub chains: Vec<NamedChain<'a>>,
}

#[derive(Serialize)]
pub struct NamedChain<'a> {
    pub function: String,
    pub total: u64,
    lower_bound: bool,
    reasons: Vec<NamedReason>,
    steps: Vec<NamedStep<'a>>,
}

#[derive(Serialize)]
struct NamedReason {
    reason: ReasonKind,
    function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    callee: Option<String>,
}

#[derive(Serialize)]
struct NamedStep<'a> {
    function: String,
    size: u64,
    /// The chain's bytes down to and with this function.
    depth: u64,
    tail_call: bool,
    reasons: Vec<ReasonKind>,
    binary: &'a str,
    file: Option<&'a str>,
}

impl Report<'_> {
    /// Writes each chain with its steps.
    pub fn write_chains(&self, out: &mut Output, binary_column: BinaryColumn) -> io::Result<()> {
        for (index, chain) in self.chains.iter().enumerate() {
            if index > 0 {
                writeln!(out)?;
            }
            chain.write(out, binary_column)?;
        }
        write_omitted_count(out, self.count, self.chains.len(), "chains")
    }

    /// Writes a line for each chain.
    pub fn write_summary(&self, out: &mut Output) -> io::Result<()> {
        let mut table = Table::new([
            ("BYTES", Align::Right),
            ("CALLS", Align::Right),
            ("ENTRY POINT", Align::Left),
            ("LARGEST FRAMES", Align::Left),
        ]);
        for chain in &self.chains {
            let (bytes, calls) = (chain.total.to_string(), (chain.steps.len() - 1).to_string());
            table.row(
                PLAIN,
                [bytes, calls, chain.function.clone(), chain.largest_frames()],
            );
        }
        table.write(out)?;
        write_omitted_count(out, self.count, self.chains.len(), "entry points")?;
        let reasons = self.chains.iter().flat_map(|chain| &chain.reasons);
        let kinds = BTreeSet::from_iter(reasons.map(|it| it.reason));
        if !kinds.is_empty() {
            let kinds = Vec::from_iter(kinds.iter().map(ReasonKind::to_string)).join(", ");
            out.line(WARNING, &format!("Some can be deeper: {kinds}."))?;
        }
        writeln!(
            out,
            "Chains ignore conditions, so the kernel may never take one. Name a function for its steps."
        )
    }
}

impl<'a> NamedChain<'a> {
    pub fn new(program: &'a Program, chain: Chain<'_>) -> Self {
        let reasons = chain.reasons.into_iter().map(|reason| NamedReason {
            reason: reason.kind,
            function: program.function(reason.function).name(),
            callee: reason.callee,
        });
        let function = program.function(chain.steps[0].function).name();
        let mut depth = 0;
        let steps = chain.steps.into_iter().map(|step| {
            let function = program.function(step.function);
            depth += step.bytes;
            NamedStep {
                function: function.name(),
                size: step.bytes,
                depth,
                tail_call: step.call.is_some_and(|call| call.is_tail),
                reasons: step.reason_kinds,
                binary: program.binary(step.function).name(),
                file: function.file.as_deref(),
            }
        });
        Self {
            function,
            total: chain.total,
            lower_bound: reasons.len() > 0,
            reasons: reasons.collect(),
            steps: steps.collect(),
        }
    }

    pub fn largest_frames(&self) -> String {
        let mut steps = Vec::from_iter(&self.steps);
        steps.sort_by_key(|step| Reverse(step.size));
        let frames = steps
            .iter()
            .take(3)
            .map(|it| format!("{} {}", names::brief(&it.function), it.size));
        Vec::from_iter(frames).join(", ")
    }

    fn write(&self, out: &mut Output, binary_column: BinaryColumn) -> io::Result<()> {
        // Any call may depend on a condition that never holds. A function's own frame does not.
        let bound = match (self.lower_bound, self.steps.len()) {
            (false, _) => "at most ",
            (true, 1) => "at least ",
            (true, _) => "",
        };
        out.line(
            BOLD,
            &format!("{}: {bound}{} bytes", self.function, self.total),
        )?;
        let mut table = Table::new([
            ("DEPTH", Align::Right),
            ("SIZE", Align::Right),
            ("FUNCTION", Align::Left),
            ("NOTE", Align::Left),
            ("BINARY", Align::Left),
            ("FILE", Align::Left),
        ]);
        for step in &self.steps {
            let tail_call = step.tail_call.then(|| "tail call".to_owned());
            let reason_kinds = step.reasons.iter().map(ReasonKind::to_string);
            table.row(
                PLAIN,
                [
                    step.depth.to_string(),
                    step.size.to_string(),
                    step.function.clone(),
                    tail_call
                        .into_iter()
                        .chain(reason_kinds)
                        .collect::<Vec<_>>()
                        .join(", "),
                    binary_column.cell(step.binary).to_owned(),
                    step.file.unwrap_or_default().to_owned(),
                ],
            );
        }
        table.write(out)?;
        for NamedReason {
            reason,
            function,
            callee,
        } in &self.reasons
        {
            let callee = callee
                .as_ref()
                .map_or(String::new(), |callee| format!(" {callee}"));
            out.line(
                WARNING,
                &format!("can be deeper: {reason}{callee} in {function}"),
            )?;
        }
        Ok(())
    }
}
