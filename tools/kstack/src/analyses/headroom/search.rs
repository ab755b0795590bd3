// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The deepest path from each node within each budget, passing no function twice.
//!
//! A path counts as deep as its bytes less the penalties of its edges.
//! It is exact without cycles. With them the path is a real one, but may not be the deepest.

use std::collections::HashSet;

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
    /// The bytes that a path must gain by taking it.
    pub penalty: u64,
    /// Tells the edge from its node's others.
    pub call: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Several nodes can stand for one function.
    pub function: FunctionId,
    /// What the node adds to a path that ends with it.
    pub size: u64,
    pub edges: Vec<Edge>,
}

/// A node of a path, with the `call` of the edge that the path takes from it.
type Link = (usize, Option<usize>);

pub struct Search {
    nodes: Vec<Node>,
    paths: Paths,
    /// For each budget and node, the deepest path, in `paths`, and its bytes less its penalties.
    best: Vec<Vec<(usize, u64)>>,
}

impl Search {
    /// Searches within every budget up to `budget`.
    pub fn new(nodes: Vec<Node>, budget: usize) -> Self {
        let order = callees_first(&nodes);
        let mut search = Self {
            paths: Paths::new(nodes.iter().map(|node| node.size)),
            best: vec![nodes.iter().map(|node| node.size).enumerate().collect()],
            nodes,
        };
        for budget in 0..=budget {
            if budget > 0 {
                search.best.push(search.best[budget - 1].clone());
            }
            for &node in &order {
                search.extend(node, budget);
            }
        }
        search
    }

    /// Finds the deepest path from `node` within `budget`, given those of its callees.
    fn extend(&mut self, node: usize, budget: usize) {
        let nodes = &self.nodes;
        let (mut best_total, mut best_step) = (self.best[budget][node].1, None);
        for edge in nodes[node].edges.iter().filter(|edge| edge.cost <= budget) {
            let (tail, total) = self.best[budget - edge.cost][edge.callee];
            let total = total.saturating_add_signed(edge.worth());
            let is_other = |(on, _): (usize, _)| nodes[on].function != nodes[node].function;
            if total > best_total && self.paths.steps(tail).take(MAX_CHECKED).all(is_other) {
                (best_total, best_step) = (total, Some((edge, tail)));
            }
        }
        if let Some((edge, tail)) = best_step {
            let path = self.paths.prepend(node, edge.call, edge.bytes, tail);
            self.best[budget][node] = (path, best_total);
        }
    }

    /// The deepest path from `node`. If that enters a function that is `avoided`, it is the deepest that
    /// turns off or ends before.
    pub fn path(&self, node: usize, mut budget: usize, avoided: &HashSet<FunctionId>) -> Vec<Link> {
        let mut path = Vec::from_iter(self.paths.steps(self.best[budget][node].0));
        let function = |&(node, _): &Link| self.nodes[node].function;
        let Some(last) = (path[1..].iter()).position(|it| avoided.contains(&function(it))) else {
            return path;
        };
        // The best choice is the index at which it leaves `path`, and the call and tail that follow.
        let (mut avoided, mut above, mut best) = (avoided.clone(), 0, (i64::MIN, 0, None));
        for (index, &(on, call)) in path[..=last].iter().enumerate() {
            let node = &self.nodes[on];
            avoided.insert(node.function);
            if above + node.size as i64 > best.0 {
                best = (above + node.size as i64, index, None);
            }
            for edge in node.edges.iter().filter(|edge| edge.cost <= budget) {
                let (tail, total) = self.best[budget - edge.cost][edge.callee];
                let total = above + edge.worth() + total as i64;
                let mut functions = self.paths.steps(tail).map(|it| function(&it));
                if total > best.0 && !functions.any(|it| avoided.contains(&it)) {
                    best = (total, index, Some((edge.call, tail)));
                }
            }
            if let Some(taken) = node.edges.iter().find(|edge| Some(edge.call) == call) {
                (above, budget) = (above + taken.worth(), budget - taken.cost);
            }
        }
        let (_, index, turn) = best;
        path.truncate(index + 1);
        path[index].1 = turn.map(|(call, _)| call);
        path.extend(
            turn.into_iter()
                .flat_map(|(_, tail)| self.paths.steps(tail)),
        );
        path
    }
}

impl Edge {
    fn worth(&self) -> i64 {
        self.bytes as i64 - self.penalty as i64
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

    fn brute_force(nodes: &[Node], node: usize, budget: usize) -> i64 {
        let allowed = nodes[node].edges.iter().filter(|edge| edge.cost <= budget);
        let totals =
            allowed.map(|edge| edge.worth() + brute_force(nodes, edge.callee, budget - edge.cost));
        totals.fold(nodes[node].size as i64, i64::max)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn paths_are_real_and_without_cycles_the_deepest(
            shapes in vec((0..500_u64, vec((0..COUNT, 0..500_u64, 0..3_usize, 0..300_u64), 0..4)), COUNT),
            has_cycles: bool,
            avoided in vec(0..COUNT, 0..2),
            budget in 0..8_usize,
        ) {
            let nodes = shapes.into_iter().enumerate().map(|(node, (size, edges))| {
                let edges = edges.into_iter().filter(|&(callee, ..)| has_cycles || callee > node);
                let edge = |(call, (callee, bytes, cost, penalty))| Edge { callee, bytes, cost, penalty, call };
                Node { function: FunctionId { binary: 0, function: node }, size, edges: edges.enumerate().map(edge).collect() }
            });
            let nodes: Vec<Node> = nodes.collect();
            let search = Search::new(nodes.clone(), budget);
            let avoided = HashSet::from_iter(avoided.iter().map(|&node| nodes[node].function));
            for start in 0..COUNT {
                let (mut total, mut cost, mut next, mut seen) = (0, 0, Some(start), [false; COUNT]);
                for (node, call) in search.path(start, budget, &avoided) {
                    prop_assert!(node == start || !avoided.contains(&nodes[node].function));
                    prop_assert!(next == Some(node) && !std::mem::replace(&mut seen[node], true));
                    let edge = call.map(|call| nodes[node].edges[call]);
                    total += edge.as_ref().map_or(nodes[node].size as i64, Edge::worth);
                    cost += edge.map_or(0, |edge| edge.cost);
                    next = edge.map(|edge| edge.callee);
                }
                prop_assert!(cost <= budget);
                prop_assert!(has_cycles || !avoided.is_empty() || total == brute_force(&nodes, start, budget));
            }
        }
    }
}
