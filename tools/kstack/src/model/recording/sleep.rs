// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Where threads slept, and what became of the rest of their time.

mod causes;
mod kinds;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Location;
pub use causes::{Lock, LockOwner, Share, UserBinary, UserStack, Waker};
pub use kinds::{is_lock_function, is_plain_wait};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How a thread sleeps, with the letter that `ps` shows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[value(rename_all = "verbatim")]
pub enum State {
    /// Interruptible, stopped or traced
    S,
    /// Uninterruptible, killable or frozen
    D,
    /// A kernel thread that is idle or parked
    I,
    /// Running or runnable, which only the holder of a lock can be.
    #[value(skip)]
    R,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The finished sleeps with one backtrace and state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sleep {
    /// Their state.
    pub state: State,
    /// The threads' name. Earlier releases had none for the whole system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
    /// How many there were.
    pub count: u64,
    /// Their sum.
    pub total_ns: u64,
    /// The longest.
    pub max_ns: u64,
    /// The part of `total_ns` from the wake-up until the thread had a CPU.
    pub runqueue_ns: u64,
    /// Who ended the last one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waker: Option<Waker>,
    /// For each key in microseconds, how many sleeps took at least that long and less than twice
    /// that.
    #[serde(default)]
    pub histogram: BTreeMap<u64, u64>,
    /// Where they slept.
    #[serde(flatten)]
    pub place: Place,
    /// Who ended them, the largest share first. What these leave of `total_ns` is of other wakers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wakers: Vec<Share>,
}

/// Where a thread sleeps.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The backtrace, innermost first.
    pub frames: Vec<Location>,
    /// Whether the backtrace lacks its outermost frames.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: bool,
    /// Whether a freezer holds the thread. Its state is then D.
    #[serde(default, skip_serializing_if = "is_default")]
    pub frozen: bool,
    /// Where it is in user space, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<UserStack>,
}

/// A thread that was asleep at the end, or that held a lock for which one waited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sleeper {
    /// Its id.
    pub tid: u32,
    /// Its name.
    pub comm: String,
    /// How it sleeps.
    pub state: State,
    /// How long the sleep had lasted.
    pub age_ns: u64,
    /// Whether `age_ns` is exact, rather than a lower bound.
    pub exact: bool,
    /// The part of `age_ns` that is within the run.
    pub counted_ns: u64,
    /// Whether it was only waiting for a CPU.
    pub woken: bool,
    /// Whether the module had no room for it, so that nothing is known of its age.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untracked: bool,
    /// Whether it was on a CPU, which only a holder can be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_cpu: bool,
    /// Where it sleeps.
    #[serde(flatten)]
    pub place: Place,
    /// What a [`Lock`] calls it. Its `tid` is 0 outside kstack's pid namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The lock that it waits for, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<Lock>,
}

/// The parts of a thread's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    /// The sum of the other fields.
    pub elapsed_ns: u64,
    /// On a CPU.
    pub running_ns: u64,
    /// Waiting for a CPU after being created or preempted.
    pub runnable_ns: u64,
    /// In finished sleeps.
    pub slept_ns: u64,
    /// In a sleep in progress.
    pub sleeping_ns: u64,
}

impl std::ops::Add for Times {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            elapsed_ns: self.elapsed_ns.saturating_add(other.elapsed_ns),
            running_ns: self.running_ns.saturating_add(other.running_ns),
            runnable_ns: self.runnable_ns.saturating_add(other.runnable_ns),
            slept_ns: self.slept_ns.saturating_add(other.slept_ns),
            sleeping_ns: self.sleeping_ns.saturating_add(other.sleeping_ns),
        }
    }
}

/// A followed thread, or the sum of those that the module had no line for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadTime {
    /// Its id, or 0 for a sum.
    pub tid: u32,
    /// Its process's id.
    pub pid: u32,
    /// Its last name.
    pub comm: String,
    /// How many threads this stands for: 1, except for a sum.
    pub count: u64,
    /// Its time while it was followed.
    #[serde(flatten)]
    pub times: Times,
    /// Its waits for a CPU of 0.1 ms or more, after a preemption or a wake-up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_waits_ns: u64,
    /// Who had the CPU meanwhile, the largest share first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ran_instead: Vec<Share>,
}

/// The sleeps of some processes, or of the whole system.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sleeps {
    /// The largest total first.
    pub finished: Vec<Sleep>,
    /// Uninterruptible ones first, kernel threads after others, and then the oldest first.
    pub in_progress: Vec<Sleeper>,
    /// The owners of locks that are not in `in_progress` themselves.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Sleeper>,
    /// The files that user-space frames are in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binaries: Vec<UserBinary>,
    /// In the order in which they were first seen. A table of the whole system has none.
    pub threads: Vec<ThreadTime>,
    /// The time of sleeps whose backtraces the module's table had no room for.
    pub evicted_ns: u64,
    /// The time of sleeps that were left out for their state, or by another option.
    pub filtered_ns: u64,
}

impl Sleeps {
    pub(super) fn append(&mut self, mut other: Self) {
        let ids = self.tasks().filter_map(|task| task.id);
        let first_id = ids.max().map_or(0, |last| last.saturating_add(1));
        for task in other.in_progress.iter_mut().chain(&mut other.holders) {
            let holder = task.lock.as_mut().and_then(|lock| lock.holder.as_mut());
            for id in task.id.iter_mut().chain(holder) {
                *id = id.saturating_add(first_id);
            }
        }
        self.holders.append(&mut other.holders);
        self.binaries.append(&mut other.binaries);
        self.finished.append(&mut other.finished);
        self.in_progress.append(&mut other.in_progress);
        self.threads.append(&mut other.threads);
        self.evicted_ns = self.evicted_ns.saturating_add(other.evicted_ns);
        self.filtered_ns = self.filtered_ns.saturating_add(other.filtered_ns);
    }

    pub(super) fn normalize(&mut self) {
        fn key(sleep: &Sleep) -> impl Ord {
            (sleep.state, &sleep.comm, &sleep.place)
        }
        self.finished.sort_by(|a, b| key(a).cmp(&key(b)));
        self.finished.dedup_by(|later, kept| {
            let is_same = key(later) == key(kept);
            if is_same {
                kept.add(later);
            }
            is_same
        });
        for sleep in &mut self.finished {
            causes::normalize(&mut sleep.wakers);
        }
        self.binaries.sort();
        self.binaries.dedup();
        self.finished.sort_by_key(|sleep| Reverse(sleep.total_ns));
        (self.in_progress).sort_by_key(|sleeper| {
            (
                sleeper.state != State::D,
                kinds::is_kernel_thread(&sleeper.place),
                Reverse(sleeper.age_ns),
            )
        });
    }

    /// The sleepers and the holders.
    pub fn tasks(&self) -> impl Iterator<Item = &Sleeper> {
        self.in_progress.iter().chain(&self.holders)
    }

    /// The time of all listed sleeps, finished or not.
    pub fn listed_ns(&self) -> u64 {
        (self.finished.iter().map(|sleep| sleep.total_ns))
            .chain(self.in_progress.iter().map(|sleeper| sleeper.counted_ns))
            .fold(0, u64::saturating_add)
    }

    /// Moves the time of sleeps in other states to `filtered_ns`.
    pub fn keep_states(&mut self, states: &[State]) {
        let before = self.listed_ns();
        self.finished.retain(|sleep| states.contains(&sleep.state));
        let holds: BTreeSet<u64> =
            (self.tasks().filter_map(|task| task.lock.as_ref()?.holder)).collect();
        let left_out =
            (self.in_progress).extract_if(.., |sleeper| !states.contains(&sleeper.state));
        (self.holders)
            .extend(left_out.filter(|task| task.id.is_some_and(|id| holds.contains(&id))));
        self.filtered_ns = self.filtered_ns.saturating_add(before - self.listed_ns());
    }
}

impl Sleep {
    fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.runqueue_ns = self.runqueue_ns.saturating_add(other.runqueue_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.waker = other.waker.clone().or(self.waker.take());
        self.wakers.extend_from_slice(&other.wakers);
        for (&from, &count) in &other.histogram {
            let sum = self.histogram.entry(from).or_default();
            *sum = sum.saturating_add(count);
        }
    }
}
