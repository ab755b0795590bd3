// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The deepest path from each node within each budget, passing no function twice.
//!
//! It is exact without cycles. With them the path is a real one, but may not be the deepest.

use crate::analyses::paths::Paths;
use crate::readers::program::FunctionId;

/// How many nodes of a path are checked for a repeat. The limit keeps the work linear.
const MAX_CHECKED: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub callee: usize,
    /// What the caller adds to a path that takes this edge.
    pub bytes: u64,
    /// Its cost in guesses.
    pub cost: usize,
    /// Tells the edge from its node's others.
    pub call: usize,
}

#[derive(Debug)]
pub struct Node {
    /// Several nodes can stand for one function.
    pub function: FunctionId,
    /// What the node adds to a path that ends with it.
    pub size: u64,
    pub edges: Vec<Edge>,
}

pub struct Search {
    paths: Paths,
    /// For each budget and node, the deepest path, in `paths`.
    best: Vec<Vec<usize>>,
}

impl Search {
    /// Searches within every budget up to `budget`.
    pub fn new(nodes: &[Node], budget: usize) -> Self {
        let mut search = Self {
            paths: Paths::new(nodes.iter().map(|node| node.size)),
            best: vec![(0..nodes.len()).collect()],
        };
        let order = callees_first(nodes);
        for budget in 0..=budget {
            if budget > 0 {
                search.best.push(search.best[budget - 1].clone());
            }
            for &node in &order {
                search.extend(nodes, node, budget);
            }
        }
        search
    }

    /// Finds the deepest path from `node` within `budget`, given those of its callees.
    fn extend(&mut self, nodes: &[Node], node: usize, budget: usize) {
        let (mut best_total, mut best_step) = (self.paths.total(self.best[budget][node]), None);
        for edge in nodes[node].edges.iter().filter(|edge| edge.cost <= budget) {
            let tail = self.best[budget - edge.cost][edge.callee];
            let total = self.paths.total(tail).saturating_add(edge.bytes);
            let is_other = |(on, _): (usize, _)| nodes[on].function != nodes[node].function;
            if total > best_total && self.paths.steps(tail).take(MAX_CHECKED).all(is_other) {
                (best_total, best_step) = (total, Some((edge, tail)));
            }
        }
        if let Some((edge, tail)) = best_step {
            self.best[budget][node] = self.paths.prepend(node, edge.call, edge.bytes, tail);
        }
    }

    /// Each node of the deepest path from `node`, with the `call` of the edge that it takes.
    pub fn path(&self, node: usize, budget: usize) -> impl Iterator<Item = (usize, Option<usize>)> {
        self.paths.steps(self.best[budget][node])
    }
}

/// The nodes, each after those that it reaches for free, unless they form a cycle.
fn callees_first(nodes: &[Node]) -> Vec<usize> {
    let (mut order, mut is_visited) = (Vec::new(), vec![false; nodes.len()]);
    for root in 0..nodes.len() {
        let is_new = !std::mem::replace(&mut is_visited[root], true);
        let mut stack = Vec::from_iter(is_new.then(|| (root, nodes[root].edges.iter())));
        while let Some((node, edges)) = stack.last_mut() {
            match edges.find(|edge| edge.cost == 0 && !is_visited[edge.callee]) {
                Some(&Edge { callee, .. }) => {
                    is_visited[callee] = true;
                    stack.push((callee, nodes[callee].edges.iter()));
                }
                None => {
                    order.push(*node);
                    stack.pop();
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const COUNT: usize = 9;

    fn brute_force(nodes: &[Node], node: usize, budget: usize) -> u64 {
        let allowed = nodes[node].edges.iter().filter(|edge| edge.cost <= budget);
        let totals =
            allowed.map(|edge| edge.bytes + brute_force(nodes, edge.callee, budget - edge.cost));
        totals.fold(nodes[node].size, u64::max)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn paths_are_real_and_without_cycles_the_deepest(
            shapes in vec((0..500_u64, vec((0..COUNT, 0..500_u64, 0..3_usize), 0..4)), COUNT),
            has_cycles: bool,
            budget in 0..8_usize,
        ) {
            let nodes = shapes.into_iter().enumerate().map(|(node, (size, edges))| {
                let edges = edges.into_iter().filter(|&(callee, ..)| has_cycles || callee > node);
                let edge = |(call, (callee, bytes, cost))| Edge { callee, bytes, cost, call };
                Node { function: FunctionId { binary: 0, function: node }, size, edges: edges.enumerate().map(edge).collect() }
            });
            let nodes: Vec<Node> = nodes.collect();
            let search = Search::new(&nodes, budget);
            for start in 0..COUNT {
                let (mut total, mut cost, mut next, mut seen) = (0, 0, Some(start), [false; COUNT]);
                for (node, call) in search.path(start, budget) {
                    prop_assert!(next == Some(node) && !std::mem::replace(&mut seen[node], true));
                    let edge = call.map(|call| nodes[node].edges[call]);
                    total += edge.map_or(nodes[node].size, |edge| edge.bytes);
                    cost += edge.map_or(0, |edge| edge.cost);
                    next = edge.map(|edge| edge.callee);
                }
                prop_assert!(cost <= budget);
                prop_assert!(has_cycles || total == brute_force(&nodes, start, budget));
            }
        }
    }
}
