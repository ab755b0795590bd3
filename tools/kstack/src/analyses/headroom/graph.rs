// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The call graph whose nodes are functions in their contexts.

use std::collections::{HashMap, HashSet};

use super::calls::Calls;
use super::contexts::{Context, Contexts};
use super::observed::Start;
use super::search::{Edge, Node, Search};
use super::{FEW_GUESSES, MAX_GUESSES, MIN_GAIN, Step};
use crate::readers::program::{FunctionId, Program};

/// Every context that the starts can reach, with the deepest chains from each.
pub struct Graph<'a, 'c> {
    program: &'a Program,
    calls: &'c Calls,
    contexts: Vec<Context>,
    indexes: HashMap<Context, usize>,
    search: Search,
    /// The same search, with only the calls that were observed.
    observed: Search,
}

impl<'a, 'c> Graph<'a, 'c> {
    pub fn new(program: &'a Program, known: &mut Contexts<'c>, starts: &[Start<'_>]) -> Self {
        let (mut contexts, mut indexes, mut nodes) = (Vec::new(), HashMap::new(), Vec::new());
        let mut index_of = |context: Context, contexts: &mut Vec<Context>| {
            *indexes.entry(context).or_insert_with(|| {
                contexts.push(context);
                contexts.len() - 1
            })
        };
        starts
            .iter()
            .for_each(|it| _ = index_of(it.context, &mut contexts));
        while nodes.len() < contexts.len() {
            let callers = contexts[nodes.len()..].to_vec();
            known.prepare(&callers);
            for caller in callers {
                let function = program.function(caller.function);
                let targets = known.calls.of(caller.function).iter().enumerate();
                let targets = targets.filter(|(_, target)| target.is_followed());
                let edges = targets.filter_map(|(index, target)| {
                    Some(Edge {
                        callee: index_of(known.enter(caller, target)?, &mut contexts),
                        bytes: function.calls[target.call].depth,
                        cost: target.guesses,
                        penalty: if target.must_gain { MIN_GAIN } else { 0 },
                        call: index,
                    })
                });
                nodes.push(Node {
                    function: caller.function,
                    size: function.layout.size,
                    edges: edges.collect(),
                });
            }
        }
        let search = Search::new(nodes.clone(), MAX_GUESSES);
        for node in &mut nodes {
            (node.edges).retain(|edge| known.calls.of(node.function)[edge.call].is_observed);
        }
        Self {
            program,
            calls: known.calls,
            contexts,
            indexes,
            search,
            observed: Search::new(nodes, FEW_GUESSES),
        }
    }

    /// The deepest chain from `start` for each confidence but the lowest. It enters none of `callers`.
    pub(super) fn deepest(
        &self,
        start: Context,
        callers: &HashSet<FunctionId>,
    ) -> [Vec<Step<'a>>; 3] {
        let step = |(node, target): (usize, Option<usize>)| {
            let function = self.contexts[node].function;
            let target = target.map(|index| self.calls.of(function)[index].clone());
            let call = target
                .as_ref()
                .map(|it| &self.program.function(function).calls[it.call]);
            Step {
                target,
                ..Step::new(self.program, function, call)
            }
        };
        let searches = [
            (&self.observed, FEW_GUESSES),
            (&self.search, FEW_GUESSES),
            (&self.search, MAX_GUESSES),
        ];
        searches.map(|(search, budget)| {
            search
                .path(self.indexes[&start], budget, callers)
                .into_iter()
                .map(step)
                .collect()
        })
    }
}
