// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The deepest path from each node of a weighted graph, passing no node twice.
//!
//! Without cycles this is exact and linear. Inside a cycle the problem is NP-hard, so a small
//! cycle is searched in full and a large one gets the best path that a depth-first order offers.
//! Either way the path is a real one, so its weight is a true lower bound.

use std::cmp::Reverse;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::analyses::paths::Paths;

/// The most members of a cycle that is searched in full.
const MAX_SEARCHED: usize = 32;
/// The most steps that the full search of one cycle may take.
const SEARCH_STEPS: usize = 20_000;
/// How many nodes of a path are checked for a repeat. The limit keeps the work linear.
const MAX_CHECKED: usize = 256;

/// A cycle of more members is taken for the kernel's core, where everything can reach everything.
const MIN_CORE: usize = 256;
/// The most calls that a [`Reach::Limited`] path makes within such a cycle.
const MAX_CORE_CALLS: usize = 16;

/// How far a path may go within the kernel's core.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// For hundreds of calls, as no kernel does.
    Unlimited,
    Limited,
}

/// How far the work on a member of a large cycle has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Ordered,
    Extended,
}

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub callee: usize,
    /// What the caller adds to a path that takes this edge.
    pub bytes: u64,
    /// The index of the call in its function.
    pub call: usize,
}

#[derive(Debug)]
pub struct Node {
    /// What the node adds to a path that ends with it.
    size: u64,
    pub edges: Vec<Edge>,
}

impl Node {
    /// Keeps the heaviest of the edges to each callee.
    pub fn new(size: u64, mut edges: Vec<Edge>) -> Self {
        edges.sort_by_key(|edge| (edge.callee, Reverse(edge.bytes)));
        edges.dedup_by_key(|edge| edge.callee);
        Self { size, edges }
    }
}

/// The deepest path from every node.
#[derive(Default)]
pub struct DeepestPaths {
    paths: Paths,
    /// The deepest path from each node, in `paths`.
    best: Vec<usize>,
    cycle_of: Vec<usize>,
    is_recursive: Vec<bool>,
}

impl DeepestPaths {
    pub fn new(nodes: &[Node], reach: Reach) -> Self {
        let mut graph = DiGraph::<(), ()>::with_capacity(nodes.len(), 0);
        nodes.iter().for_each(|_| _ = graph.add_node(()));
        for (caller, node) in nodes.iter().enumerate() {
            for edge in &node.edges {
                graph.add_edge(NodeIndex::new(caller), NodeIndex::new(edge.callee), ());
            }
        }

        let mut deepest = Self {
            paths: Paths::new(nodes.iter().map(|node| node.size)),
            best: (0..nodes.len()).collect(),
            cycle_of: vec![usize::MAX; nodes.len()],
            is_recursive: vec![false; nodes.len()],
        };
        let mut stages = vec![Stage::New; nodes.len()];
        // Callees come before their callers.
        for (cycle, members) in kosaraju_scc(&graph).iter().enumerate() {
            let mut members: Vec<usize> = members.iter().map(|node| node.index()).collect();
            members.sort_unstable();
            for &member in &members {
                deepest.cycle_of[member] = cycle;
            }
            deepest.solve(nodes, &members, &mut stages, reach);
        }
        deepest
    }

    pub fn total(&self, node: usize) -> u64 {
        self.paths.total(self.best[node])
    }

    /// Each node of the deepest path from `node`, with the `call` of the edge that it takes.
    pub fn steps(&self, node: usize) -> impl Iterator<Item = (usize, Option<usize>)> {
        self.paths.steps(self.best[node])
    }

    pub fn is_recursive(&self, node: usize) -> bool {
        self.is_recursive[node]
    }

    /// Whether `edge` stays within the cycle of `caller`.
    fn is_inner(&self, caller: usize, edge: &Edge) -> bool {
        self.cycle_of[edge.callee] == self.cycle_of[caller]
    }

    /// Lets `node` continue along the best of the `allowed` edges, if that is deeper.
    fn extend(&mut self, nodes: &[Node], node: usize, allowed: impl Fn(&Self, &Edge) -> bool) {
        let mut best = (self.total(node), None);
        for edge in &nodes[node].edges {
            let total = self.total(edge.callee).saturating_add(edge.bytes);
            if total > best.0 && allowed(self, edge) {
                best = (total, Some(edge));
            }
        }
        if let (_, Some(edge)) = best {
            self.best[node] =
                self.paths
                    .prepend(node, edge.call, edge.bytes, self.best[edge.callee]);
        }
    }

    /// Finds the paths from the `members` of one cycle, given those from all that it calls.
    fn solve(&mut self, nodes: &[Node], members: &[usize], stages: &mut [Stage], reach: Reach) {
        let mut grows = false;
        for &member in members {
            self.extend(nodes, member, |deepest, edge| {
                !deepest.is_inner(member, edge)
            });
            let mut inner = nodes[member]
                .edges
                .iter()
                .filter(|e| self.is_inner(member, e));
            grows |= inner.any(|edge| edge.bytes > 0);
        }
        // A cycle of tail calls is a loop, and needs no stack.
        for &member in members {
            self.is_recursive[member] = grows;
        }
        if members.len() == 1 || (members.len() <= MAX_SEARCHED && self.search(nodes, members)) {
            return;
        }
        if reach == Reach::Limited && members.len() > MIN_CORE {
            return self.add_calls(nodes, members);
        }

        // In depth-first postorder, a node can continue into every callee that came before it.
        let order = self.postorder(nodes, members, stages);
        for &node in &order {
            self.extend(nodes, node, |_, edge| {
                stages[edge.callee] == Stage::Extended
            });
            stages[node] = Stage::Extended;
        }
        // The remaining edges close cycles, so each is taken only if its path does not return to
        // the node.
        for &node in &order {
            self.extend(nodes, node, |deepest, edge| {
                deepest.avoids(edge.callee, node)
            });
        }
    }

    /// Lets each path make one more call within the cycle, [`MAX_CORE_CALLS`] times over.
    fn add_calls(&mut self, nodes: &[Node], members: &[usize]) {
        for _ in 0..MAX_CORE_CALLS {
            let mut longer = Vec::with_capacity(members.len());
            for &node in members {
                let old = self.best[node];
                self.extend(nodes, node, |deepest, edge| {
                    deepest.avoids(edge.callee, node)
                });
                longer.push(std::mem::replace(&mut self.best[node], old));
            }
            (members.iter().zip(longer)).for_each(|(&node, path)| self.best[node] = path);
        }
    }

    /// Whether the path from `start` is seen to leave the cycle or to end without passing `node`.
    fn avoids(&self, start: usize, node: usize) -> bool {
        let steps = self.steps(start).map(|(step, _)| step);
        steps
            .take_while(|&step| self.cycle_of[step] == self.cycle_of[node])
            .enumerate()
            .all(|(count, step)| step != node && count < MAX_CHECKED)
    }

    fn postorder(&self, nodes: &[Node], members: &[usize], stages: &mut [Stage]) -> Vec<usize> {
        let mut order = Vec::with_capacity(members.len());
        let mut stack = vec![(members[0], nodes[members[0]].edges.iter())];
        stages[members[0]] = Stage::Ordered;
        while let Some((node, edges)) = stack.last_mut() {
            match edges.find(|edge| self.is_inner(*node, edge) && stages[edge.callee] == Stage::New)
            {
                Some(edge) => {
                    stages[edge.callee] = Stage::Ordered;
                    stack.push((edge.callee, nodes[edge.callee].edges.iter()));
                }
                None => {
                    order.push(*node);
                    stack.pop();
                }
            }
        }
        order
    }

    /// Tries every path through a cycle. Returns false, and changes nothing, if there are too many.
    fn search(&mut self, nodes: &[Node], members: &[usize]) -> bool {
        let mut search = Search {
            deepest: self,
            nodes,
            path: Vec::new(),
            best: None,
            steps_left: SEARCH_STEPS,
        };
        let mut found = Vec::new();
        for &member in members {
            search.visit(member, 0);
            found.extend(search.best.take().map(|(_, path)| path));
        }
        if search.steps_left == 0 {
            return false;
        }
        let firsts: Vec<usize> = (members.iter().zip(found))
            .map(|(&member, path)| {
                let last = path.last().map_or(member, |(_, edge)| edge.callee);
                let steps = path.iter().rev();
                steps.fold(self.best[last], |tail, (node, edge)| {
                    self.paths.prepend(*node, edge.call, edge.bytes, tail)
                })
            })
            .collect();
        for (&member, first) in members.iter().zip(firsts) {
            self.best[member] = first;
        }
        true
    }
}

/// The full search of one cycle. While it runs, each member's best path is the deepest one that
/// leaves the cycle at once.
struct Search<'a> {
    deepest: &'a DeepestPaths,
    nodes: &'a [Node],
    path: Vec<(usize, Edge)>,
    best: Option<(u64, Vec<(usize, Edge)>)>,
    steps_left: usize,
}

impl Search<'_> {
    fn visit(&mut self, node: usize, bytes_so_far: u64) {
        let total = bytes_so_far.saturating_add(self.deepest.total(node));
        if self.best.as_ref().is_none_or(|(best, _)| total > *best) {
            self.best = Some((total, self.path.clone()));
        }
        for edge in &self.nodes[node].edges {
            let is_new = edge.callee != node && self.path.iter().all(|(on, _)| *on != edge.callee);
            if self.deepest.is_inner(node, edge) && is_new && self.steps_left > 0 {
                self.steps_left -= 1;
                self.path.push((node, *edge));
                self.visit(edge.callee, bytes_so_far.saturating_add(edge.bytes));
                self.path.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn graph(size: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Node>> {
        let node = |count| (0..500_u64, vec((0..count, 0..300_u64), 0..4));
        size.prop_flat_map(move |count| vec(node(count), count))
            .prop_map(|nodes| {
                let edge = |(callee, bytes)| Edge {
                    callee,
                    bytes,
                    call: callee,
                };
                let node = |(size, edges): (u64, Vec<_>)| {
                    Node::new(size, edges.into_iter().map(edge).collect())
                };
                nodes.into_iter().map(node).collect()
            })
    }

    fn brute_force(nodes: &[Node], node: usize, on_path: u64) -> u64 {
        let on_path = on_path | 1 << node;
        let allowed = nodes[node]
            .edges
            .iter()
            .filter(|edge| on_path & 1 << edge.callee == 0);
        let totals = allowed.map(|edge| edge.bytes + brute_force(nodes, edge.callee, on_path));
        totals.fold(nodes[node].size, u64::max)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn small_graphs_are_exact(nodes in graph(1..10)) {
            let deepest = DeepestPaths::new(&nodes, Reach::Unlimited);
            for node in 0..nodes.len() {
                prop_assert_eq!(deepest.total(node), brute_force(&nodes, node, 0));
            }
        }

        #[test]
        fn paths_in_large_cycles_are_real(nodes in graph(60..120)) {
            let deepest = DeepestPaths::new(&nodes, Reach::Unlimited);
            for start in 0..nodes.len() {
                let (mut total, mut expected) = (0, Some(start));
                let mut seen = vec![false; nodes.len()];
                for (node, call) in deepest.steps(start) {
                    prop_assert_eq!(Some(node), expected);
                    prop_assert!(!std::mem::replace(&mut seen[node], true));
                    let edge = nodes[node].edges.iter().find(|edge| Some(edge.call) == call);
                    total += edge.map_or(nodes[node].size, |edge| edge.bytes);
                    expected = call;
                }
                prop_assert_eq!(total, deepest.total(start));
            }
        }
    }

    #[test]
    fn a_long_ring_needs_no_deep_recursion() {
        let count = 20_000_usize;
        let next = |node: usize| {
            vec![Edge {
                callee: (node + 1) % count,
                bytes: 8,
                call: 0,
            }]
        };
        let nodes: Vec<Node> = (0..count).map(|node| Node::new(8, next(node))).collect();
        for (reach, frames) in [
            (Reach::Unlimited, count),
            (Reach::Limited, MAX_CORE_CALLS + 1),
        ] {
            assert_eq!(DeepestPaths::new(&nodes, reach).total(0), 8 * frames as u64);
        }
    }
}
