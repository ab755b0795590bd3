// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What holds a thread up: a lock, a waker, another thread on its CPU, or its own code.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::frame::Address;
use crate::model::recording::location::Location;

/// A task or an interrupt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Waker {
    /// `task`, `tasks` (several with one name), `hardirq`, `softirq` or `unknown`.
    pub kind: String,
    /// A task's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    /// A task's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
}

impl Waker {
    /// Its name, or else its kind.
    pub fn name(&self) -> &str {
        self.comm.as_ref().unwrap_or(&self.kind)
    }
}

impl fmt::Display for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.comm, self.tid) {
            (Some(comm), Some(0)) if comm.starts_with("swapper") => write!(f, "{comm} (idle)"),
            (Some(comm), Some(tid)) => write!(f, "{comm} ({tid})"),
            (Some(comm), None) => write!(f, "{comm} (several)"),
            _ => f.write_str(&self.kind),
        }
    }
}

/// The part of some waits that one task or interrupt is behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Who that is.
    #[serde(flatten)]
    pub who: Waker,
    /// How many sleeps it ended, or how many times it ran.
    pub count: u64,
    /// Their time.
    pub time_ns: u64,
    /// A waker's backtrace, innermost first, if that was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frames: Vec<Location>,
    /// Whether the backtrace lacks its outermost frames.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

/// Keeps one share for each waker and backtrace, the largest first.
pub(super) fn normalize(shares: &mut Vec<Share>) {
    fn key(share: &Share) -> impl Ord {
        (&share.who, &share.frames, share.cut)
    }
    shares.sort_by(|a, b| key(a).cmp(&key(b)));
    shares.dedup_by(|later, kept| {
        let is_same = key(later) == key(kept);
        if is_same {
            kept.count = kept.count.saturating_add(later.count);
            kept.time_ns = kept.time_ns.saturating_add(later.time_ns);
        }
        is_same
    });
    shares.sort_by_key(|share| Reverse(share.time_ns));
}

/// Who holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LockOwner {
    /// The task that is the lock's `holder`.
    Task,
    /// An rw-semaphore does not keep track of its readers.
    Readers,
    /// A task that has exited.
    Gone,
    /// The lock names no owner.
    None,
}

/// A lock that a thread waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lock {
    /// `mutex`, `rwsem` or `rt_mutex`.
    pub kind: String,
    /// The variable that it is, or is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Location>,
    /// Its address, unless the kernel hides that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// Who holds it.
    pub owner: LockOwner,
    /// The `id` of the task that does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<u64>,
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.address) {
            (Some(name), _) => write!(f, "{} {name}", self.kind),
            (None, Some(address)) => write!(f, "{} {address}", self.kind),
            (None, None) => write!(f, "an unnamed {}", self.kind),
        }
    }
}

/// Where a thread is in user space.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UserStack {
    /// The variable, or else the address, of the futex that it waits on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub futex: Option<String>,
    /// Innermost first. A `module` is a file's name, and an `address` is the one in that file.
    pub frames: Vec<Location>,
    /// Whether the frame pointers gave out before the outermost frame.
    pub cut: bool,
}

/// A file that user-space frames are in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UserBinary {
    /// Its path in the mount namespace of the process.
    pub path: String,
    /// Its build id, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
}
