// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the tracer saw, as it is stored: one run, or several merged.
//!
//! Keys may be added to the JSON without a change to [`FORMAT`]. None is ever removed or given
//! another meaning.

mod backtrace;
mod chain;
mod entry_point;
pub mod incomplete;
mod location;
mod merge;
mod own_code;
mod peak;
mod sleep;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use backtrace::{Backtrace, BacktraceFrame, MAX_FRAMES, TaskName, Wait};
pub use chain::{Chain, OnTop, Row, Stack, Task, Variable};
pub use entry_point::EntryPoint;
pub use location::Location;
pub use own_code::OwnCode;
pub use peak::{ORDINARY_UNTRACED_BYTES, Owner, Peak, ReturnAddress};
pub use sleep::{
    Lock, LockOwner, Place, Share, Sleep, Sleeper, Sleeps, State, ThreadTime, Times, UserBinary,
    UserStack, Waker, is_lock_function, is_plain_wait,
};

/// The newest format, and the one that is written.
pub const FORMAT: u32 = 1;

/// The size of a stack on x86-64 and arm64 kernels without KASAN.
pub const DEFAULT_STACK_SIZE: u64 = 16 << 10;

/// The note of a run with a table that lacks its innermost rows. Stored recordings have this text.
pub const LACKS_FIRST_ROW: &str =
    "A table does not start at row 0, so its stack was deeper than shown.";

/// No depth or stack is larger. It keeps sums from overflowing.
pub const MAX_DEPTH: u64 = 1 << 24;
/// The most rows of a chain: twice what either tracer keeps.
pub const MAX_ROWS: usize = 1000;

/// The tracer's tables, and the runs that they come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    /// The version of the JSON.
    pub format: u32,
    /// The runs, of which there is at least one.
    pub runs: Vec<Run>,
    /// Deepest first.
    pub chains: Vec<Chain>,
    /// Of a recording through some code, its entry points, with those that added most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entry_points: Vec<EntryPoint>,
    /// The kernel's own backtraces, in the order of the log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backtraces: Vec<Backtrace>,
    /// Deepest first.
    #[serde(default)]
    pub functions: Vec<FunctionEntry>,
    /// The sites that called each function, all as the kernel's symbols.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub calls: BTreeMap<String, BTreeSet<String>>,
    /// The highest peak of each kind of stack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peaks: Vec<Peak>,
    /// The threads, with the highest peak first.
    #[serde(default)]
    pub threads: Vec<Thread>,
    /// Threads by their peak, the lowest bucket first.
    #[serde(default)]
    pub histogram: Vec<Bucket>,
    /// Where tasks slept, if that was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sleeps: Option<Sleeps>,
}

impl Recording {
    /// A recording of `run` with empty tables.
    pub fn new(run: Run) -> Self {
        Self {
            format: FORMAT,
            runs: vec![run],
            chains: Vec::new(),
            entry_points: Vec::new(),
            backtraces: Vec::new(),
            functions: Vec::new(),
            calls: BTreeMap::new(),
            peaks: Vec::new(),
            threads: Vec::new(),
            histogram: Vec::new(),
            sleeps: None,
        }
    }

    /// Whether it has anything from a kernel's log but the report of an overflow.
    pub fn has_log(&self) -> bool {
        !self.backtraces.is_empty() || self.logged_threads().next().is_some()
    }

    /// Whether it has anything on stacks, and not only sleeps.
    pub fn has_stacks(&self) -> bool {
        !self.chains.is_empty() || self.has_log()
    }

    /// The patterns that its chains had to pass through. There are none unless every run had some.
    pub fn through(&self) -> &[String] {
        let has_all = self.runs.iter().all(|run| !run.through.is_empty());
        if has_all { &self.runs[0].through } else { &[] }
    }

    /// The deepest chains, and then those of the entry points.
    pub fn all_chains(&self) -> impl Iterator<Item = &Chain> + Clone {
        (self.chains.iter()).chain(self.entry_points.iter().map(|it| &it.chain))
    }

    /// As [`Self::all_chains`], to be changed.
    pub fn all_chains_mut(&mut self) -> impl Iterator<Item = &mut Chain> {
        (self.chains.iter_mut()).chain(self.entry_points.iter_mut().map(|it| &mut it.chain))
    }

    /// Every location on its stacks, and every function that ran.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        let rows = self.all_chains().flat_map(|chain| &chain.rows);
        let frames = self.backtraces.iter().flat_map(|it| &it.frames);
        let returns = self.peaks.iter().flat_map(|peak| &peak.return_addresses);
        (rows.map(|row| &row.location))
            .chain(frames.map(|frame| &frame.location))
            .chain(returns.map(|address| &address.location))
            .chain(self.functions.iter().map(|entry| &entry.location))
    }

    /// The chains on one kind of stack, deepest first.
    pub fn chains_on(&self, stack: Stack) -> impl Iterator<Item = &Chain> {
        self.chains.iter().filter(move |chain| chain.stack == stack)
    }

    /// The deepest chain on each kind of stack.
    pub fn deepest_chains(&self) -> impl Iterator<Item = &Chain> {
        Stack::ALL
            .iter()
            .filter_map(|&stack| self.chains_on(stack).next())
    }

    /// The peak of that kind of stack, if it is beyond the deepest chain.
    fn peak_beyond_chains(&self, stack: Stack) -> Option<&Peak> {
        let traced = self.chains_on(stack).next().map_or(0, |chain| chain.depth);
        (self.peaks.iter()).find(|peak| peak.stack == stack && peak.depth > traced)
    }

    /// The peaks that are beyond the deepest chain of their kind of stack.
    pub fn peaks_beyond_chains(&self) -> impl Iterator<Item = &Peak> {
        Stack::ALL
            .into_iter()
            .filter_map(|stack| self.peak_beyond_chains(stack))
    }

    /// The most that each kind of stack is known to have used.
    pub fn usages(&self) -> impl Iterator<Item = Usage> {
        Stack::ALL.into_iter().filter_map(|stack| {
            let peak = self.peak_beyond_chains(stack).map(|it| (it.run, it.depth));
            let (run, depth) =
                peak.or(self.chains_on(stack).next().map(|it| (it.run, it.depth)))?;
            Some(Usage { run, stack, depth })
        })
    }

    /// The threads whose peak a kernel's log gave, each with the bytes that it had left.
    pub fn logged_threads(&self) -> impl Iterator<Item = (&Thread, u64)> {
        (self.threads.iter()).filter_map(|thread| Some((thread, thread.left?)))
    }

    /// The most that each kind of stack used by the kernel's own messages, which may miss more.
    pub fn logged_usages(&self) -> impl Iterator<Item = Usage> {
        Stack::ALL.into_iter().filter_map(|stack| {
            let backtraces = self.backtraces.iter().filter(|it| it.stack == stack);
            let threads = self.logged_threads().filter(|_| stack == Stack::Task);
            let (depth, run) = backtraces
                .map(|it| (it.least_depth(self.runs[it.run].stack_size), it.run))
                .chain(threads.map(|(thread, _)| (thread.used, thread.run)))
                .max()?;
            Some(Usage { run, stack, depth })
        })
    }

    /// Sets the size of each run's stacks, and what follows from it.
    pub fn set_stack_size(&mut self, size: u64) {
        for run in &mut self.runs {
            (run.stack_size, run.stack_size_assumed) = (size, false);
        }
        for thread in &mut self.threads {
            thread.used = (thread.left).map_or(thread.used, |left| size.saturating_sub(left));
        }
    }

    /// Gives the `usual` size to the stacks whose size is not known, unless a thread had more left.
    pub(crate) fn assume_stack_size(&mut self, usual: u64) {
        for (index, run) in self.runs.iter_mut().enumerate() {
            if !run.stack_size_assumed {
                continue;
            }
            let threads = self.threads.iter_mut().filter(|thread| thread.run == index);
            let logged = Vec::from_iter(threads.filter_map(|it| Some((it.left?, &mut it.used))));
            let most_left = logged.iter().map(|(left, _)| *left).max().unwrap_or(0);
            run.stack_size = usual.max(most_left.next_power_of_two());
            for (left, used) in logged {
                *used = run.stack_size - left;
            }
        }
    }

    /// Removes raw addresses, since the kernel may hide them from whoever reads the recording.
    pub(crate) fn hide_addresses(&mut self) {
        let rows = self.all_chains_mut().flat_map(|chain| &mut chain.rows);
        for row in rows.filter(|row| row.location.address.is_some()) {
            row.location = Location::unknown();
        }
        (self.functions).retain(|entry| entry.location.symbol().is_some());
    }

    /// The size of the stack that `chain` was on.
    pub fn stack_size(&self, chain: &Chain) -> u64 {
        self.runs[chain.run].stack_size
    }

    /// The overflows that the kernel reported, each with the index of its run.
    pub fn overflows(&self) -> impl Iterator<Item = (usize, &Overflow)> {
        (self.runs.iter().enumerate())
            .filter_map(|(index, run)| Some((index, run.overflow.as_ref()?)))
    }

    /// The deepest chain of each kind of stack, and others until there are `count`, deepest first.
    /// Variations of a deeper chain are the first to be left out.
    pub fn top_chains(&self, count: usize) -> Vec<&Chain> {
        let mut chosen: Vec<&Chain> = self.deepest_chains().collect();
        for takes_variations in [self.chains.len() <= count, true] {
            for chain in &self.chains {
                let excludes = |other: &&Chain| {
                    std::ptr::eq(chain, *other) || !takes_variations && chain.is_variation_of(other)
                };
                if chosen.len() < count && !chosen.iter().any(excludes) {
                    chosen.push(chain);
                }
            }
        }
        chosen.sort_by_key(|chain| std::cmp::Reverse(chain.depth));
        chosen
    }
}

/// How much of a kind of stack was used: by its deepest chain, or by a peak beyond that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// An index into [`Recording::runs`].
    pub run: usize,
    /// The kind of stack.
    pub stack: Stack,
    /// The bytes.
    pub depth: u64,
}

/// Where a run's tables were read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The module.
    Module,
    /// The files that the kernel's C tracer has: one chain, on a task's stack.
    Tracefs,
    /// A table or a kernel's log in a text file.
    #[default]
    Text,
}

/// One period of tracing on one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// Where the tables were read.
    pub origin: Origin,
    /// The file that the run was first read from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The kernel that ran. Of a text, at most the release is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Kernel>,
    /// The size of a task's stack, and of an interrupt stack.
    pub stack_size: u64,
    /// Whether `stack_size` is a default, because the real size is not known.
    #[serde(default)]
    pub stack_size_assumed: bool,
    /// The kernel's report of an overflow, if the text with the tables has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overflow: Option<Overflow>,
    /// Calls no deeper than this are not among the functions and runners-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<u64>,
    /// Hot functions were unhooked, so its chains may end early.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lean: Option<Lean>,
    /// The patterns of `--through`. Only calls with such code on their stack were recorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub through: Vec<String>,
    /// With `through`, the highest peak of any stack, whatever code it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_peak: Option<u64>,
    /// The largest random offset of a system call. The run's depths count every offset at this
    /// size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub random_offset: Option<u64>,
    /// When the run ended, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<u64>,
    /// How long it took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elapsed_us: Option<u64>,
    /// The command that was run, with its arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The command's exit status, or 128 plus the signal that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<i32>,
    /// By how much each of the module's counters rose, if it did.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stats: BTreeMap<String, u64>,
    /// Why a stack may have been deeper than the run shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incomplete: Vec<String>,
    /// What else is missing from the run, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Run {
    /// Whether every traced function that ran is listed.
    pub fn has_all_functions(&self) -> bool {
        /// No call is shallower than this, so a lower floor leaves no call out.
        const SHALLOWEST_CALL: u64 = 16;
        self.floor.is_some_and(|floor| floor < SHALLOWEST_CALL)
            && !["functions_dropped", "names_dropped"]
                .iter()
                .any(|&it| self.stats.contains_key(it))
            && !self
                .incomplete
                .iter()
                .any(|reason| reason == incomplete::FILTERED)
    }

    /// Whether a table lacks its innermost rows, so that its stack's depth is not known.
    pub fn lacks_first_row(&self) -> bool {
        self.notes.iter().any(|note| note == LACKS_FIRST_ROW)
    }
}

/// The setting of a lean run, and its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lean {
    /// How far the full tracer's maximum may be beyond the run's deepest chain or peak.
    pub bound: u64,
    /// The most functions that were unhooked at once.
    pub unhooked: u64,
}

/// An overflow that the kernel reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overflow {
    /// The kind of stack.
    pub stack: Stack,
    /// The function that ran into the guard page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
}

/// The kernel of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
    /// The GNU build id of its vmlinux, in hexadecimal.
    pub build_id: Option<String>,
    /// As `uname -m` prints it.
    #[serde(default)]
    pub arch: String,
    /// As `uname -n` prints it.
    #[serde(default)]
    pub host: String,
    /// The build id of each module that was loaded at some time in the run.
    #[serde(default)]
    pub modules: BTreeMap<String, String>,
    /// The modules that were built outside the kernel's tree, or that came and went during the run.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub out_of_tree: BTreeSet<String>,
}

/// A function's deepest entry on one kind of stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionEntry {
    /// The function.
    #[serde(flatten)]
    pub location: Location,
    /// The kind of stack.
    #[serde(default, skip_serializing_if = "Stack::is_task")]
    pub stack: Stack,
    /// The Depth that the function would have as row 0 of a table.
    pub depth: u64,
}

/// A thread's peak: within its run if that has [`Recording::peaks`], or else since it started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// An index into [`Recording::runs`].
    pub run: usize,
    /// Its id, or 0 if an old kernel's log did not give it.
    pub tid: u32,
    /// Its name, with `\xNN` for a backslash and for all but printable ASCII.
    pub comm: String,
    /// The peak in bytes.
    pub used: u64,
    /// The bytes that it had left, if the peak is from a kernel's log, which gives only those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<u64>,
    /// Whether it exited during the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
}

/// The threads whose peak is above the previous bucket's bound and at most this one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    /// The bound in bytes.
    pub peak: u64,
    /// Threads that were alive at the end.
    pub live: u64,
    /// Threads that exited during the run.
    pub exited: u64,
}
