// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Predictions as they are shown: in their order, and as rows of a table.

use anyhow::Result;
use serde::Serialize;

use super::calls::Resolution;
use super::{Confidence, Headroom, Prediction, Step};
use crate::analyses::pointers::Basis;
use crate::model::recording::{Chain, Location, Row, Stack};

/// A prediction, with all that is said of it.
#[derive(Serialize)]
pub struct Listed {
    /// The observed function.
    #[serde(flatten)]
    pub start: Location,
    pub stack: Stack,
    pub confidence: Confidence,
    pub depth: u64,
    pub observed: u64,
    pub predicted: u64,
    pub left: i64,
    /// The rows of the predicted stack, innermost first.
    pub rows: Vec<MarkedRow>,
}

#[derive(Serialize)]
pub struct MarkedRow {
    #[serde(flatten)]
    pub row: Row,
    pub part: Part,
    /// If its call goes through a pointer, how the target is known: `observed`, `table`, `offset` or the member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// A caller of the observed function.
    Observed,
    /// A caller that no kept chain has, but that the observed calls and depths point to.
    Inferred,
    /// The observed function, of which only the entry was seen.
    Entered,
    /// A function that ran, but perhaps not here.
    Predicted,
    NeverRan,
    /// A function without a hook, which may have run unseen.
    Untraced,
}

impl Part {
    /// Whether it is a caller of the observed function.
    pub fn is_caller(self) -> bool {
        matches!(self, Self::Observed | Self::Inferred)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Observed => "observed",
            Self::Inferred => "inferred",
            Self::Entered => "entered",
            Self::Predicted => "predicted",
            Self::NeverRan => "never ran",
            Self::Untraced => "untraced",
        }
    }
}

impl Listed {
    /// The rows that the recording does not have.
    pub fn predicted_rows(&self) -> impl Iterator<Item = &Row> {
        let predicted = self.rows.iter().filter(|it| !it.part.is_caller());
        predicted.map(|marked| &marked.row)
    }
}

impl Headroom<'_> {
    /// The `top` predictions, the deepest among them. Up to half are chosen, and put first, because
    /// they beat the recording with calls that it has.
    pub fn list(&self, top: usize) -> Result<Vec<Listed>> {
        let is_waiting = |it: &&Prediction<'_>| {
            let reached = self.recording.chains_on(it.start.stack).next();
            it.confidence == Confidence::Observed
                && reached.is_none_or(|chain| it.depth > chain.depth)
        };
        let mut chosen = Vec::from_iter(self.predictions.iter().filter(is_waiting).take(top / 2));
        let mut others = Vec::from_iter(&self.predictions);
        others.retain(|&it| !chosen.iter().any(|&first| std::ptr::eq(it, first)));
        others.truncate(top - chosen.len());
        chosen.append(&mut others);

        let mut chains = Vec::from_iter(chosen.iter().map(|it| self.chain(it)));
        self.binaries.annotate(&mut chains)?;
        Ok(Vec::from_iter(
            chosen
                .into_iter()
                .zip(chains)
                .map(|(it, chain)| self.listed(it, chain)),
        ))
    }

    fn listed(&self, prediction: &Prediction<'_>, chain: Chain) -> Listed {
        let entered = prediction.steps.len() - 1;
        let marked = |(index, row): (usize, Row)| {
            let step = entered.checked_sub(index).map(|at| &prediction.steps[at]);
            let part = match step.map(|step| step.function) {
                None if index <= entered + prediction.inferred.len() => Part::Inferred,
                None => Part::Observed,
                Some(id) if self.seen.has_run(id) && index == entered => Part::Entered,
                Some(id) if self.seen.has_run(id) => Part::Predicted,
                Some(id) if self.binaries.program.function(id).is_traceable => Part::NeverRan,
                Some(_) => Part::Untraced,
            };
            let pointer = step.and_then(|step| match &step.target.as_ref()?.resolution {
                Resolution::Direct => None,
                Resolution::Observed => Some("observed".to_owned()),
                Resolution::Stored(Basis::Member(member)) => Some(member.to_string()),
                Resolution::Stored(Basis::Table) => Some("table".to_owned()),
                Resolution::Stored(Basis::Offset) => Some("offset".to_owned()),
            });
            MarkedRow { row, part, pointer }
        };
        Listed {
            start: Location {
                offset: None,
                ..chain.rows[entered].location.clone()
            },
            stack: chain.stack,
            confidence: prediction.confidence,
            depth: chain.depth,
            observed: prediction.start.entry_depth,
            predicted: chain.depth - prediction.start.entry_depth,
            left: self.recording.stack_size(&chain) as i64 - chain.depth as i64,
            rows: chain.rows.into_iter().enumerate().map(marked).collect(),
        }
    }

    /// `prediction` as the tracer would show it. Callers that were neither kept nor inferred are one
    /// unknown row.
    fn chain(&self, prediction: &Prediction<'_>) -> Chain {
        let Prediction { start, steps, .. } = prediction;
        let mut depth = prediction.depth;
        let mut rows = Vec::new();
        for step in steps.iter().rev().chain(&prediction.inferred) {
            rows.push(Row::new(depth, step.bytes, self.location(step)));
            depth -= step.bytes;
        }
        match start.callers() {
            Some(callers) => rows.extend_from_slice(callers),
            None => rows.extend((depth > 0).then(|| Row::new(depth, depth, Location::unknown()))),
        }
        Chain {
            run: start.run,
            ..Chain::new(start.stack, None, rows)
        }
    }

    fn location(&self, step: &Step<'_>) -> Location {
        let function = self.binaries.program.function(step.function);
        let resumes = step
            .call
            .filter(|call| !call.is_tail)
            .map(|call| call.return_address);
        // The call may be in a cold part, which has a symbol of its own.
        let call_site = resumes.and_then(|address| {
            let before = function
                .symbols
                .iter()
                .rev()
                .filter(|symbol| symbol.address < address);
            let symbol = before.max_by_key(|symbol| symbol.address)?;
            Some((symbol.name.as_str(), address - symbol.address))
        });
        Location {
            offset: call_site.map(|(_, offset)| offset),
            module: self.binaries.program.binary(step.function).module_name(),
            ..Location::named(call_site.map_or(function.symbol(), |(name, _)| name))
        }
    }
}
