// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The words for sleeps and their causes that tables and pages share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::phrases::time;
use crate::analyses::lock_trees::{Root, Tree, has_unknown_lock};
use crate::model::recording::{
    Location, LockOwner, Place, Share, Sleep, Sleeper, State, ThreadTime, is_lock_function,
};

/// Stands for the outer frames that a backtrace lacks.
pub const CUT: &str = "[cut]";

/// The starts of the names of functions that every sleep, or every wake-up, goes through.
const COMMON_FUNCTIONS: [&str; 16] = [
    "schedule",
    "io_schedule",
    "wait_for_common",
    "bit_wait",
    "wait_on_bit",
    "out_of_line_wait_on_bit",
    "try_to_wake_up",
    "wake_up",
    "swake_up",
    "default_wake_function",
    "autoremove_wake_function",
    "woken_wake_function",
    "wake_bit_function",
    "pollwake",
    "ep_autoremove_wake_function",
    "preempt_schedule",
];

/// Smaller shares of a time are summed, unless whole backtraces are asked for.
const MAX_SHARES: usize = 3;

/// A deeper waiter is indented no further.
const MAX_INDENT: usize = 16;

/// How much of each backtrace is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backtraces {
    Whole,
    /// One line with the innermost callers of the scheduler.
    WaitChannel,
}

/// The three innermost frames that tell what a thread waits for, or why it wakes another.
fn wait_channel(frames: &[Location]) -> String {
    let is_common = |frame: &Location| {
        let function = frame.function.trim_start_matches('_');
        COMMON_FUNCTIONS.iter().any(|it| function.starts_with(it))
    };
    let frames = &frames[frames.iter().take_while(|it| is_common(it)).count()..];
    // Of a lock's own functions, only the one that its user called says anything.
    let locking = frames
        .iter()
        .take_while(|it| is_lock_function(&it.function));
    callers(&frames[locking.count().saturating_sub(1)..])
}

fn callers(frames: &[Location]) -> String {
    let names: Vec<String> = frames.iter().take(3).map(Location::name).collect();
    if names.is_empty() {
        Location::unknown().name()
    } else {
        names.join(" < ")
    }
}

fn whole(frames: &[Location]) -> Vec<String> {
    let unknown = frames.is_empty().then(Location::unknown);
    (frames.iter().chain(&unknown).map(Location::to_string)).collect()
}

/// A backtrace in the kernel, and then one in user space. There is at least one line.
pub fn place(place: &Place, backtraces: Backtraces) -> Vec<String> {
    let mut lines = match backtraces {
        Backtraces::Whole => whole(&place.frames),
        Backtraces::WaitChannel => vec![wait_channel(&place.frames)],
    };
    let is_whole = backtraces == Backtraces::Whole;
    lines.extend((is_whole && place.cut && !place.frames.is_empty()).then(|| CUT.to_owned()));
    if let Some(user) = &place.user {
        let futex = user.futex.as_ref().map(|futex| format!("futex {futex}"));
        if is_whole {
            let frames = futex.into_iter().chain(whole(&user.frames));
            let frames = frames.chain(user.cut.then(|| CUT.to_owned()));
            lines.extend(frames.map(|frame| format!("user: {frame}")));
        } else {
            let futex = futex.map(|futex| futex + " in ").unwrap_or_default();
            lines.push(format!("user: {futex}{}", callers(&user.frames)));
        }
    }
    lines
}

/// A place in one line.
pub fn summary(at: &Place) -> String {
    place(at, Backtraces::WaitChannel).join(", ")
}

pub fn state(state: State, place: &Place) -> String {
    match place.frozen {
        true => "frozen".to_owned(),
        false => state.to_string(),
    }
}

pub fn thread(task: &Sleeper) -> String {
    format!("{} ({})", task.comm, task.tid)
}

pub fn age(sleeper: &Sleeper) -> String {
    match (sleeper.untracked, sleeper.exact) {
        (true, _) => "unknown".to_owned(),
        (false, true) => time(sleeper.age_ns),
        (false, false) => format!("at least {}", time(sleeper.age_ns)),
    }
}

/// The first `count` shares with their times, and then what they leave of `total`.
fn split(shares: &[Share], total: u64, count: usize) -> Vec<(String, Option<&Share>)> {
    let shown = &shares[..shares.len().min(count)];
    let rest = (shown.iter().map(|share| share.time_ns)).fold(total, u64::saturating_sub);
    let rest = (rest != 0).then(|| (format!("others {}", time(rest)), None));
    let shown = (shown.iter()).map(|share| {
        (
            format!("{} {}", share.who, time(share.time_ns)),
            Some(share),
        )
    });
    shown.chain(rest).collect()
}

/// Each waker of `sleep` with its share, and the lines of its backtrace if it has one.
pub fn wakers(sleep: &Sleep, backtraces: Backtraces) -> Vec<(String, Vec<String>)> {
    let stack = |share: &Share| match backtraces {
        _ if share.frames.is_empty() => Vec::new(),
        Backtraces::Whole => {
            let frames = whole(&share.frames).into_iter();
            let frames = frames.chain(share.cut.then(|| CUT.to_owned()));
            frames.map(|frame| format!("waker: {frame}")).collect()
        }
        Backtraces::WaitChannel => vec![format!("waker: {}", wait_channel(&share.frames))],
    };
    let count = if backtraces == Backtraces::Whole {
        usize::MAX
    } else {
        MAX_SHARES
    };
    // Backtraces that differ only in what is not shown make one share.
    let (mut shares, mut indexes) = (Vec::<Share>::new(), BTreeMap::new());
    for share in &sleep.wakers {
        let index = *indexes
            .entry((&share.who, stack(share)))
            .or_insert(shares.len());
        match shares.get_mut(index) {
            Some(same) => same.time_ns = same.time_ns.saturating_add(share.time_ns),
            None => shares.push(share.clone()),
        }
    }
    shares.sort_by_key(|share| Reverse(share.time_ns));
    match &*shares {
        // Earlier releases kept only the last waker.
        [] => {
            Vec::from_iter((sleep.waker.iter()).map(|last| (format!("{last}, last"), Vec::new())))
        }
        [only] if only.time_ns == sleep.total_ns => vec![(only.who.to_string(), stack(only))],
        several => (split(several, sleep.total_ns, count).into_iter())
            .map(|(who, share)| (who, share.map(stack).unwrap_or_default()))
            .collect(),
    }
}

pub fn ran_instead(thread: &ThreadTime) -> String {
    let shares = split(&thread.ran_instead, thread.cpu_waits_ns, MAX_SHARES);
    Vec::from_iter(shares.into_iter().map(|share| share.0)).join(", ")
}

const UNKNOWN_LOCK: &str = "a lock that is not known";

pub fn tree_heading(tree: &Tree<'_>) -> String {
    let held_up = match tree.waiters.len() {
        1 => "1 thread".to_owned(),
        count => format!("{count} threads"),
    };
    match &tree.root {
        Root::Task(task) => {
            let doing = match task.state {
                State::R if task.on_cpu => "It is running".to_owned(),
                _ if task.state == State::R || task.woken => "It is waiting for a CPU".to_owned(),
                _ if has_unknown_lock(task) => {
                    format!("It waits{} for {UNKNOWN_LOCK}", since(task))
                }
                _ if task.place.frozen => "It is frozen".to_owned(),
                state => format!("It sleeps{} in state {state}", since(task)),
            };
            format!("{} holds up {held_up}. {doing}.", thread(task))
        }
        Root::Cycle(cycle) => {
            let names = cycle.iter().chain(cycle.first()).map(|it| thread(it));
            format!("Deadlock: {}.", Vec::from_iter(names).join(" -> "))
        }
        Root::Lock(lock) => {
            let owner = match lock.owner {
                LockOwner::Readers => "is held by readers, which the kernel does not name",
                LockOwner::Gone => "is held by a task that has exited",
                LockOwner::Task | LockOwner::None => "names no owner",
            };
            format!("{lock} holds up {held_up}. It {owner}.")
        }
        Root::Unknown => format!(
            "For {held_up}, the lock is not known. This kernel keeps none for a wait that began before kstack, or the lock has just changed hands."
        ),
    }
}

fn since(task: &Sleeper) -> String {
    match task.untracked {
        true => String::new(),
        false => format!(" {}", age(task)),
    }
}

fn waits(task: &Sleeper, holder: Option<&Sleeper>) -> String {
    let lock = (task.lock.as_ref()).map_or(UNKNOWN_LOCK.to_owned(), ToString::to_string);
    let holder = holder.map(|holder| format!(", held by {}", thread(holder)));
    format!(
        "{} waits{} for {lock}{}",
        thread(task),
        since(task),
        holder.unwrap_or_default()
    )
}

/// What follows the heading: the root's backtraces, and then up to `top` waiters.
pub fn tree_lines(tree: &Tree<'_>, top: usize) -> Vec<String> {
    let stack = |task: &Sleeper| {
        let lines = place(&task.place, Backtraces::Whole).into_iter();
        lines.map(|line| format!("      {line}"))
    };
    let mut lines = Vec::new();
    match &tree.root {
        Root::Task(task) if !task.on_cpu => lines.extend(stack(task)),
        Root::Cycle(cycle) => {
            for (task, holder) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                lines.push(format!("  {}", waits(task, Some(holder))));
                lines.extend(stack(task));
            }
        }
        _ => {}
    }
    for waiter in tree.waiters.iter().take(top) {
        let indent = "  ".repeat(1 + waiter.depth.min(MAX_INDENT));
        lines.push(format!("{indent}{}", waits(waiter.task, waiter.holder)));
        lines.push(format!("{indent}    in {}", summary(&waiter.task.place)));
    }
    if tree.waiters.len() > top {
        let count = tree.waiters.len();
        lines.push(format!(
            "  These are {top} of {count} waiters; --top 0 shows all."
        ));
    }
    lines
}
