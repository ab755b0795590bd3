// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Follows the owners of locks from each waiter to the task, or the cycle, that holds them all up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::recording::{Lock, Sleeper, Sleeps, is_lock_function};

/// What the waiters of a tree come down to.
pub enum Root<'a> {
    /// A task that waits for no lock that is known.
    Task(&'a Sleeper),
    /// Each of these tasks waits for the next, and the last for the first.
    Cycle(Vec<&'a Sleeper>),
    /// A lock whose owner is not a task that can be named.
    Lock(&'a Lock),
    /// The waiters' backtraces show a lock, but not which.
    Unknown,
}

/// A task that waits for a lock.
pub struct Waiter<'a> {
    /// 0 if it waits for the root itself.
    pub depth: usize,
    pub task: &'a Sleeper,
    /// The owner of its lock.
    pub holder: Option<&'a Sleeper>,
}

pub struct Tree<'a> {
    pub root: Root<'a>,
    /// Each is followed by those that wait for it.
    pub waiters: Vec<Waiter<'a>>,
}

impl Tree<'_> {
    pub fn is_deadlock(&self) -> bool {
        matches!(self.root, Root::Cycle(_))
    }
}

/// Whether `task` sleeps on a lock that the module could not name.
pub fn has_unknown_lock(task: &Sleeper) -> bool {
    let mut frames = task.place.frames.iter();
    task.lock.is_none() && !task.woken && frames.any(|frame| is_lock_function(&frame.function))
}

/// Tasks are known by their indexes.
struct Graph<'a> {
    tasks: Vec<&'a Sleeper>,
    holders: Vec<Option<usize>>,
    /// Only the listed sleepers, and those that they wait for, are anyone's waiters.
    waiters: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    /// Returns the waiters of `first`, depth first. It does not go on into `cycle`.
    fn walk(
        &self,
        first: impl DoubleEndedIterator<Item = usize>,
        cycle: &BTreeSet<usize>,
    ) -> Vec<Waiter<'a>> {
        let mut pending = Vec::from_iter(first.rev().map(|index| (0, index)));
        let mut found = Vec::new();
        while let Some((depth, index)) = pending.pop() {
            if !cycle.contains(&index) {
                found.push(Waiter {
                    depth,
                    task: self.tasks[index],
                    holder: self.holders[index].map(|holder| self.tasks[holder]),
                });
                pending.extend(self.waiters[index].iter().rev().map(|&it| (depth + 1, it)));
            }
        }
        found
    }

    fn tree(&self, root: Root<'a>, of: &[usize]) -> Tree<'a> {
        let first = of.iter().flat_map(|&index| &self.waiters[index]).copied();
        Tree {
            root,
            waiters: self.walk(first, &of.iter().copied().collect()),
        }
    }
}

/// Returns the deadlocks first, and then the trees with the most waiters.
pub fn find(sleeps: &Sleeps) -> Vec<Tree<'_>> {
    let tasks = Vec::from_iter(sleeps.tasks());
    let by_id = BTreeMap::from_iter(
        tasks
            .iter()
            .zip(0..)
            .filter_map(|(it, index)| Some((it.id?, index))),
    );
    let holder_of = |task: &&Sleeper| by_id.get(&task.lock.as_ref()?.holder?).copied();
    let mut graph = Graph {
        holders: tasks.iter().map(holder_of).collect(),
        waiters: vec![Vec::new(); tasks.len()],
        tasks,
    };

    // Each walk goes from a sleeper to a task without a holder, or to one that a walk has passed.
    let mut passed_by = vec![None; graph.tasks.len()];
    let (mut ends, mut cycles) = (Vec::new(), Vec::new());
    for start in 0..sleeps.in_progress.len() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(index) = next.filter(|&index| passed_by[index].is_none()) {
            passed_by[index] = Some(start);
            path.push(index);
            next = graph.holders[index];
            match next {
                Some(holder) => graph.waiters[holder].push(index),
                None => ends.push(index),
            }
        }
        if let Some(first) = path.iter().position(|&index| Some(index) == next) {
            cycles.push(path.split_off(first));
        }
    }

    let members = |cycle: &[usize]| Root::Cycle(cycle.iter().map(|&it| graph.tasks[it]).collect());
    let mut trees = Vec::from_iter(cycles.iter().map(|cycle| graph.tree(members(cycle), cycle)));
    let mut by_lock = BTreeMap::<_, Vec<usize>>::new();
    for index in ends {
        let task = graph.tasks[index];
        match &task.lock {
            // Two locks without a name or an address may or may not be the same.
            Some(lock) => {
                let apart = (lock.name.is_none() && lock.address.is_none()).then_some(index);
                by_lock.entry(Some((lock, apart))).or_default().push(index);
            }
            None if !graph.waiters[index].is_empty() => {
                trees.push(graph.tree(Root::Task(task), &[index]))
            }
            None if has_unknown_lock(task) => by_lock.entry(None).or_default().push(index),
            None => {}
        }
    }
    trees.extend(by_lock.into_iter().map(|(lock, first)| Tree {
        root: lock.map_or(Root::Unknown, |(lock, _)| Root::Lock(lock)),
        waiters: graph.walk(first.into_iter(), &BTreeSet::new()),
    }));
    trees.sort_by_key(|it| {
        (
            !it.is_deadlock(),
            matches!(it.root, Root::Unknown),
            Reverse(it.waiters.len()),
        )
    });
    trees
}
