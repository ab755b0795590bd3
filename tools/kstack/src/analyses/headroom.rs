// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Stacks that have not happened yet: an observed entry with a static chain below it.
//!
//! The deepest static chain below most kernel functions passes through the scheduler, the allocator
//! and `printk` for a hundred calls, and no run takes it. So each call that a prediction needs costs
//! guesses, unless it did happen there, and the deepest chain is sought within budgets of guesses.

mod callers;
mod calls;
mod contexts;
mod graph;
mod kernel;
mod listing;
mod observed;
mod search;
mod seen;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::graph::{CallGraph, Reach};
use super::pointers::{Pointers, Values};
use super::recorded_binaries::RecordedBinaries;
use crate::model::function::Call;
use crate::model::names::Pattern;
use crate::model::recording::{Location, Recording, Stack};
use crate::readers::program::{FunctionId, Program};
use callers::Callers;
use calls::{Calls, Target};
use contexts::Contexts;
use graph::Graph;
use kernel::Forbidden;
pub use listing::{Listed, Part};
use observed::{Observed, Start};
pub use seen::Seen;

/// A prediction must go at least this far beyond what was observed, and so must each call in it that a
/// function ran without making.
const MIN_GAIN: u64 = 256;
/// The most guesses of a chain with high confidence, and with medium.
const FEW_GUESSES: usize = 6;
const MAX_GUESSES: usize = 16;

/// How likely a kernel is to take a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// Any chain of direct calls, even through an error report or against an allocation's flags
    Low,
    /// At most 16 guesses
    Medium,
    /// At most 6 guesses
    High,
    /// As high, and every call was observed, though not all in one chain
    Observed,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::Observed => "observed",
        }
    }

    fn of(steps: &[Step<'_>]) -> Self {
        let calls = || steps.iter().filter(|step| step.call.is_some());
        let guesses = calls().map(|step| Some(step.target.as_ref()?.guesses));
        match guesses.sum::<Option<usize>>() {
            None => Self::Low,
            // A last frame alone is no chain of calls, and its whole size may need a branch.
            Some(..=FEW_GUESSES)
                if steps.len() > 1
                    && calls().flat_map(|it| &it.target).all(|it| it.is_observed) =>
            {
                Self::Observed
            }
            Some(..=FEW_GUESSES) => Self::High,
            Some(_) => Self::Medium,
        }
    }
}

/// One function of a chain.
#[derive(Clone)]
struct Step<'a> {
    function: FunctionId,
    /// Its depth at `call`, or for the last step its whole frame.
    bytes: u64,
    call: Option<&'a Call>,
    /// What is known of that call. A chain of low confidence has nothing.
    target: Option<Target>,
}

impl<'a> Step<'a> {
    fn new(program: &'a Program, function: FunctionId, call: Option<&'a Call>) -> Self {
        let size = program.function(function).layout.size;
        Self {
            function,
            bytes: call.map_or(size, |call| call.depth),
            call,
            target: None,
        }
    }
}

/// A chain that the binaries allow below an observed entry.
struct Prediction<'a> {
    start: Start<'a>,
    /// Its callers, innermost first, where no kept chain has them.
    inferred: Vec<Step<'a>>,
    /// The observed function, then each callee.
    steps: Vec<Step<'a>>,
    depth: u64,
    confidence: Confidence,
}

/// What is to be predicted.
pub struct Question<'a> {
    /// The least confidence.
    pub confidence: Confidence,
    /// The functions that no chain may call.
    pub excluded: &'a [Pattern],
    /// Whether a chain may start with a function.
    pub is_wanted: &'a dyn Fn(FunctionId) -> bool,
}

/// The calls through pointers whose target is not known, and so are in no prediction.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Unresolved {
    /// In the user's own modules.
    pub own: usize,
    /// In the other functions that were observed below those, or without any in all that ran.
    pub below: usize,
}

/// All that a recording and its binaries predict.
pub struct Headroom<'a> {
    recording: &'a Recording,
    binaries: &'a RecordedBinaries,
    pub seen: Seen,
    /// The observed functions that are in none of the binaries, or share their name with another.
    pub unmatched: Vec<&'a Location>,
    pub unresolved: Unresolved,
    /// How many entries were used as the start of a search.
    pub starts: usize,
    /// Deepest first, without variations of deeper ones.
    predictions: Vec<Prediction<'a>>,
}

impl<'a> Headroom<'a> {
    pub fn new(
        recording: &'a Recording,
        binaries: &'a RecordedBinaries,
        question: &Question<'_>,
    ) -> Self {
        let program = &binaries.program;
        let values = Values::new(program, |_| true);
        let pointers = Pointers::new(&values, |binary| binaries.is_own(binary));
        let seen = Seen::new(recording, binaries);
        let is_own = |id: FunctionId| binaries.is_own(id.binary);
        let calls = Calls::new(program, (&seen, &pointers), question.excluded, is_own);
        let mut contexts = Contexts::new(program, &values, &calls);
        let observed = Observed::new(recording, binaries, &mut contexts);

        // The user's chains count even if nothing led to them. They then start on an empty stack.
        let unseen = program
            .function_ids()
            .filter(|&id| is_own(id) && !observed.has(id));
        let unseen =
            unseen.map(|id| Start::new(contexts.unknown(id, Forbidden::RECLAIM), Stack::Task, 0));
        let starts = observed.starts().chain(unseen);
        let starts = Vec::from_iter(starts.filter(|it| (question.is_wanted)(it.context.function)));
        let graph = Graph::new(program, &mut contexts, &starts);
        let any_calls = (question.confidence == Confidence::Low).then(|| {
            CallGraph::build(
                program,
                question.excluded,
                |_, _| true,
                Some(&pointers),
                Reach::Unlimited,
            )
        });

        let callers = Callers::new(program, &seen, &calls);
        let above = |start: &Start<'a>| {
            let inferred = callers.of(start);
            let functions = inferred.iter().map(|step| step.function);
            (
                HashSet::from_iter(observed.callers(start).chain(functions)),
                inferred,
            )
        };
        let mut predictions = Vec::new();
        for &start in &starts {
            let unlimited = any_calls.iter().map(|graph| {
                let steps = graph.worst(start.context.function).steps.into_iter();
                Vec::from_iter(steps.map(|step| Step::new(program, step.function, step.call)))
            });
            for steps in graph
                .deepest(start.context, &above(&start).0)
                .into_iter()
                .chain(unlimited)
            {
                let (start, mut steps) = observed.advance(start, steps);
                let (active, inferred) = above(&start);
                let is_active = |step: &Step<'_>| active.contains(&step.function);
                if let Some(last) = steps[1..].iter().position(is_active) {
                    steps.truncate(last + 1);
                    steps[last] = Step::new(program, steps[last].function, None);
                }
                let depth = start.entry_depth + steps.iter().map(|step| step.bytes).sum::<u64>();
                let confidence = Confidence::of(&steps);
                if depth >= start.reached() + MIN_GAIN && confidence >= question.confidence {
                    predictions.push(Prediction {
                        start,
                        inferred,
                        steps,
                        depth,
                        confidence,
                    });
                }
            }
        }
        predictions.sort_by_key(|p| {
            (
                Reverse((p.depth, p.confidence, p.start.callers().is_some())),
                p.steps.len(),
            )
        });
        drop_variations(&mut predictions);
        Self {
            recording,
            binaries,
            unresolved: Unresolved::count(binaries, &seen, &calls),
            seen,
            unmatched: observed.unmatched,
            starts: starts.len(),
            predictions,
        }
    }

    /// How many predictions there are.
    pub fn count(&self) -> usize {
        self.predictions.len()
    }
}

impl Unresolved {
    fn count(binaries: &RecordedBinaries, seen: &Seen, calls: &Calls) -> Self {
        let program = &binaries.program;
        let is_own = |id: &FunctionId| binaries.is_own(id.binary);
        let mut pending = Vec::from_iter(program.function_ids().filter(is_own));
        if pending.is_empty() {
            pending.extend(program.function_ids().filter(|&id| seen.has_run(id)));
        }
        let (mut reached, mut counts) = (HashSet::<_>::from_iter(pending.clone()), Self::default());
        while let Some(id) = pending.pop() {
            *if is_own(&id) {
                &mut counts.own
            } else {
                &mut counts.below
            } += calls.unresolved(program, id);
            let callees = calls
                .of(id)
                .iter()
                .filter(|it| it.is_observed)
                .map(|it| it.callee);
            pending.extend(callees.filter(|&callee| reached.insert(callee)));
        }
        counts
    }
}

/// Drops each prediction that has most of its predicted bytes in the functions of deeper ones of at
/// least its confidence. Otherwise one large frame would fill the list, once for each of its
/// callers.
fn drop_variations(predictions: &mut Vec<Prediction<'_>>) {
    let mut listed: HashMap<(Stack, FunctionId), Confidence> = HashMap::new();
    predictions.retain(|prediction| {
        let key = |step: &Step<'_>| (prediction.start.stack, step.function);
        let is_new = |step: &&Step<'_>| listed.get(&key(step)) < Some(&prediction.confidence);
        let new: u64 = prediction
            .steps
            .iter()
            .filter(is_new)
            .map(|step| step.bytes)
            .sum();
        let is_kept = new * 2 > prediction.depth - prediction.start.entry_depth;
        for step in prediction.steps.iter().filter(|_| is_kept) {
            let highest = listed.entry(key(step)).or_insert(prediction.confidence);
            *highest = prediction.confidence.max(*highest);
        }
        is_kept
    });
}
