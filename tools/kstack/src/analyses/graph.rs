// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The static call graph of a [`Program`], and the deepest chain below each function.

mod deepest;

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::fmt;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use serde::Serialize;

use super::error_paths::ErrorPaths;
use super::pointers::Pointers;
use crate::model::frame::Kind;
use crate::model::function::{Call, Callee};
use crate::model::names::{self, Pattern};
use crate::readers::program::{FunctionId, Program};
pub(crate) use deepest::Reach;
use deepest::{DeepestPaths, Edge, Node};

/// The trampoline of a static call. The kernel may point it at another function.
const STATIC_CALL: &str = "__SCT__";

/// Why the stack may get deeper than a chain says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasonKind {
    /// A function can be entered again before it returns. Chains pass it once.
    Recursion,
    /// A call goes through a pointer.
    IndirectCall,
    /// A frame's size depends on a value at run time.
    UnboundedFrame,
    /// A callee is in none of the binaries.
    MissingCallee,
    /// A function has a partial frame.
    PartialFrame,
}

impl ReasonKind {
    const ALL: [Self; 5] = [
        Self::Recursion,
        Self::IndirectCall,
        Self::UnboundedFrame,
        Self::MissingCallee,
        Self::PartialFrame,
    ];
}

impl fmt::Display for ReasonKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Recursion => "recursion",
            Self::IndirectCall => "indirect call",
            Self::UnboundedFrame => "unbounded frame",
            Self::MissingCallee => "missing callee",
            Self::PartialFrame => "partial frame",
        })
    }
}

/// One reason why a chain's total is a lower bound, with a function where it applies.
#[derive(Clone, Debug)]
pub struct Reason {
    /// The kind of reason.
    pub kind: ReasonKind,
    /// The nearest function where it applies. That need not be on the deepest chain.
    pub function: FunctionId,
    /// For a missing callee, its name or address.
    pub callee: Option<String>,
}

/// One function of a [`Chain`].
#[derive(Clone, Debug)]
pub struct Step<'a> {
    /// The function.
    pub function: FunctionId,
    /// What it adds to the chain: its depth at `call`, or for the last step its whole frame.
    pub bytes: u64,
    /// The call to the next step.
    pub call: Option<&'a Call>,
    /// The kinds of reason that apply to this function itself.
    pub reason_kinds: Vec<ReasonKind>,
}

/// The deepest chain of calls below a function.
#[derive(Clone, Debug)]
pub struct Chain<'a> {
    /// The sum of the steps' bytes. On x86 it includes the first function's return address.
    pub total: u64,
    /// The function itself, then each callee.
    pub steps: Vec<Step<'a>>,
    /// Why `total` is only a lower bound. If this is empty, it is an upper bound.
    pub reasons: Vec<Reason>,
}

/// A call graph with the worst case of every function worked out.
pub struct CallGraph<'a> {
    program: &'a Program,
    /// The node of each binary's first function.
    first_nodes: Vec<usize>,
    ids: Vec<FunctionId>,
    deepest: DeepestPaths,
    /// For each node and kind of reason, the nearest node where it applies, and the distance to
    /// that in calls.
    causes: Vec<[Option<(u32, u32)>; ReasonKind::ALL.len()]>,
    /// The first call of a node whose callee is missing.
    missing: HashMap<usize, &'a Call>,
    entry_points: Vec<FunctionId>,
}

impl<'a> CallGraph<'a> {
    /// Builds the graph without the calls to functions that match an `excluded` pattern.
    pub fn new(program: &'a Program, excluded: &[Pattern]) -> Self {
        Self::with_filter(program, excluded, |_, _| true)
    }

    /// As [`CallGraph::new`], and also without the calls for which `follow` returns false.
    pub fn with_filter(
        program: &'a Program,
        excluded: &[Pattern],
        follow: impl Fn(FunctionId, &Call) -> bool,
    ) -> Self {
        Self::build(program, excluded, follow, None, Reach::Unlimited)
    }

    /// The graph of the chains that a kernel may well take. It lacks the paths that report errors,
    /// and does not wander about the kernel's core. It has the calls through `pointers` that stay
    /// within one module.
    pub(crate) fn plausible(
        program: &'a Program,
        excluded: &[Pattern],
        pointers: &Pointers,
    ) -> Self {
        let errors = ErrorPaths::new(program);
        let follow = |id, call: &Call| !errors.is_entered_by(program, id, call);
        let mut graph = Self::build(program, excluded, follow, Some(pointers), Reach::Limited);
        graph.entry_points.retain(|&id| !errors.has(id));
        graph
    }

    pub(crate) fn build(
        program: &'a Program,
        excluded: &[Pattern],
        follow: impl Fn(FunctionId, &Call) -> bool,
        pointers: Option<&Pointers>,
        reach: Reach,
    ) -> Self {
        let ids: Vec<FunctionId> = program.function_ids().collect();
        let first_nodes = (0..program.binaries().len())
            .map(|binary| ids.partition_point(|id| id.binary < binary))
            .collect();
        let mut graph = Self {
            program,
            first_nodes,
            causes: vec![Default::default(); ids.len()],
            ids,
            deepest: DeepestPaths::default(),
            missing: HashMap::new(),
            entry_points: Vec::new(),
        };
        let is_excluded: Vec<bool> = (graph.ids.iter())
            .map(|&id| (program.function(id).symbols.iter()).any(|s| matches(excluded, &s.name)))
            .collect();

        let mut nodes = Vec::with_capacity(graph.ids.len());
        let mut every_call = DiGraph::<(), ()>::with_capacity(graph.ids.len(), 0);
        graph.ids.iter().for_each(|_| _ = every_call.add_node(()));
        for node in 0..graph.ids.len() {
            let id = graph.ids[node];
            let function = program.function(id);
            let mut edges = Vec::new();
            for (index, call) in function.calls.iter().enumerate() {
                // What runs on an interrupt stack is an entry point of that stack.
                if call.switches_stack {
                    continue;
                }
                let callee = graph.callee(id, call).map(|callee| graph.node(callee));
                if let Some(callee) = callee {
                    every_call.add_edge(NodeIndex::new(node), NodeIndex::new(callee), ());
                }
                match (callee, &call.callee) {
                    _ if !follow(id, call) => {}
                    (Some(callee), _) if is_excluded[callee] => {}
                    (Some(callee), _) => edges.push(Edge {
                        callee,
                        bytes: call.depth,
                        call: index,
                    }),
                    (None, Callee::Indirect) => {
                        graph.add_reason(node, ReasonKind::IndirectCall);
                        let targets = pointers.and_then(|it| it.targets(id, index));
                        let own = targets.iter().flat_map(|it| &*it.functions);
                        let own = own
                            .filter(|it| it.binary == id.binary)
                            .map(|&it| graph.node(it));
                        edges.extend(own.filter(|&it| !is_excluded[it]).map(|callee| Edge {
                            callee,
                            bytes: call.depth,
                            call: index,
                        }));
                    }
                    (None, Callee::Import(name)) if matches(excluded, name) => {}
                    (None, _) => {
                        graph.add_reason(node, ReasonKind::MissingCallee);
                        graph.missing.entry(node).or_insert(call);
                    }
                }
            }
            if function.symbol().starts_with(STATIC_CALL) {
                graph.add_reason(node, ReasonKind::IndirectCall);
            }
            match function.layout.kind {
                Kind::Unbounded => graph.add_reason(node, ReasonKind::UnboundedFrame),
                Kind::Partial => graph.add_reason(node, ReasonKind::PartialFrame),
                Kind::Fixed | Kind::Bounded => {}
            }
            nodes.push(Node::new(function.layout.size, edges));
        }

        graph.deepest = DeepestPaths::new(&nodes, reach);
        for node in 0..nodes.len() {
            if graph.deepest.is_recursive(node) {
                graph.add_reason(node, ReasonKind::Recursion);
            }
        }
        graph.propagate_reasons(&nodes);
        graph.entry_points = graph.uncalled(&every_call, &is_excluded);
        graph
    }

    /// The function that `call` in `caller` reaches, if it is known.
    pub fn callee(&self, caller: FunctionId, call: &Call) -> Option<FunctionId> {
        self.program.callee(caller, call)
    }

    /// The bytes of the deepest chain that starts with `function`.
    pub fn depth(&self, function: FunctionId) -> u64 {
        self.deepest.total(self.node(function))
    }

    /// The deepest chain that starts with `function`.
    pub fn worst(&self, function: FunctionId) -> Chain<'a> {
        let start = self.node(function);
        let steps = self.deepest.steps(start).map(|(node, call)| {
            let function = self.program.function(self.ids[node]);
            let call = call.map(|index| &function.calls[index]);
            let is_own =
                |&kind: &ReasonKind| matches!(self.causes[node][kind as usize], Some((_, 0)));
            Step {
                function: self.ids[node],
                bytes: call.map_or(function.layout.size, |call| call.depth),
                call,
                reason_kinds: ReasonKind::ALL.into_iter().filter(is_own).collect(),
            }
        });
        let reasons = ReasonKind::ALL.into_iter().filter_map(|kind| {
            let cause = self.causes[start][kind as usize]?.0 as usize;
            let missing = self
                .missing
                .get(&cause)
                .filter(|_| kind == ReasonKind::MissingCallee);
            Some(Reason {
                kind,
                function: self.ids[cause],
                callee: missing.and_then(|call| match &call.callee {
                    Callee::Import(name) => Some(names::demangle(name).into_owned()),
                    Callee::Unnamed(address) => Some(format!("{address:#x}")),
                    Callee::Function(_) | Callee::Indirect => None,
                }),
            })
        });
        Chain {
            total: self.deepest.total(start),
            steps: steps.collect(),
            reasons: reasons.collect(),
        }
    }

    /// The functions that no direct call reaches, deepest first: system calls, handlers, callbacks.
    pub fn entry_points(&self) -> &[FunctionId] {
        &self.entry_points
    }

    fn node(&self, id: FunctionId) -> usize {
        self.first_nodes[id.binary] + id.function
    }

    /// Records that a kind of reason applies to `node` itself.
    fn add_reason(&mut self, node: usize, kind: ReasonKind) {
        self.causes[node][kind as usize] = Some((node as u32, 0));
    }

    /// Passes each reason on to all callers, breadth first, so that each gets its nearest cause.
    fn propagate_reasons(&mut self, nodes: &[Node]) {
        let mut callers = vec![Vec::new(); nodes.len()];
        for (caller, node) in nodes.iter().enumerate() {
            for edge in &node.edges {
                callers[edge.callee].push(caller);
            }
        }
        for kind in 0..ReasonKind::ALL.len() {
            let mut queue: VecDeque<(usize, u32, u32)> = (self.causes.iter().enumerate())
                .filter_map(|(node, causes)| causes[kind].map(|(cause, _)| (node, cause, 0)))
                .collect();
            while let Some((node, cause, distance)) = queue.pop_front() {
                for &caller in &callers[node] {
                    if self.causes[caller][kind].is_none() {
                        self.causes[caller][kind] = Some((cause, distance + 1));
                        queue.push_back((caller, cause, distance + 1));
                    }
                }
            }
        }
    }

    /// The functions without callers. A cycle that nothing else calls gives its deepest member.
    fn uncalled(&self, calls: &DiGraph<(), ()>, is_excluded: &[bool]) -> Vec<FunctionId> {
        let cycles = kosaraju_scc(calls);
        let mut cycle_of = vec![0; self.ids.len()];
        for (index, cycle) in cycles.iter().enumerate() {
            for node in cycle {
                cycle_of[node.index()] = index;
            }
        }
        let mut is_called = vec![false; cycles.len()];
        for edge in calls.raw_edges() {
            let cycle = cycle_of[edge.target().index()];
            is_called[cycle] |= cycle != cycle_of[edge.source().index()];
        }
        let rank = |&node: &usize| (Reverse(self.deepest.total(node)), node);
        let mut entries: Vec<usize> = (cycles.iter().zip(is_called))
            .filter(|(_, is_called)| !is_called)
            .filter_map(|(cycle, _)| {
                let members = cycle.iter().map(|node| node.index());
                members.filter(|&node| !is_excluded[node]).min_by_key(rank)
            })
            .collect();
        entries.sort_by_key(rank);
        entries.into_iter().map(|node| self.ids[node]).collect()
    }
}

fn matches(patterns: &[Pattern], symbol: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern.matches_symbol(symbol))
}
