// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Parses the text of the module's `sleep_detail`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::user::{UserAddress, UserFiles};
use crate::model::frame::Address;
use crate::model::recording::{
    Location, Lock, LockOwner, Place, Share, Sleep, Sleeper, Sleeps, State, ThreadTime, Times,
    UserStack, Waker,
};

/// One of the file's tables.
#[derive(Default)]
pub struct Table {
    pub sleeps: Sleeps,
    /// The time since it was started.
    pub elapsed: Duration,
    /// Threads that could not be followed.
    missed: u64,
    lost: Lost,
    /// What the next frames belong to.
    last: Last,
    /// The address of the futex in the last user-space stack, until that has been named.
    futex: Option<u64>,
}

/// What the module had no room for.
#[derive(Default)]
struct Lost {
    sleeps: u64,
    stacks: u64,
    cpu_waits_ns: u64,
    /// User-space stacks whose mappings could not be read.
    unmapped: u64,
}

#[derive(Clone, Copy, Default)]
enum Last {
    #[default]
    Entry,
    Sleeping,
    Holder,
}

/// A keyword with its `key=value` fields.
struct Line<'a> {
    keyword: &'a str,
    fields: Vec<(&'a str, &'a str)>,
    /// The name of a task or of a lock. It ends the line, because it can hold any characters.
    name: Option<&'a str>,
}

impl<'a> Line<'a> {
    fn new(text: &'a str) -> Self {
        let key = if text.starts_with("lock ") {
            " symbol="
        } else {
            " comm="
        };
        let (text, name) = (text.split_once(key)).map_or((text, None), |(t, n)| (t, Some(n)));
        let mut words = text.split(' ');
        Self {
            keyword: words.next().unwrap_or_default(),
            fields: words.filter_map(|word| word.split_once('=')).collect(),
            name,
        }
    }

    fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        self.fields
            .iter()
            .find(|(name, _)| *name == key)?
            .1
            .parse()
            .ok()
    }

    fn flag(&self, key: &str) -> Option<bool> {
        Some(self.get::<u8>(key)? != 0)
    }

    fn hex(&self, key: &str) -> Option<u64> {
        u64::from_str_radix(self.get::<String>(key)?.strip_prefix("0x")?, 16).ok()
    }

    fn state(&self) -> Option<State> {
        match &*self.get::<String>("state")? {
            "R" => Some(State::R),
            letter => ValueEnum::from_str(letter, false).ok(),
        }
    }

    fn place(&self) -> Place {
        Place {
            cut: self.flag("cut").unwrap_or(false),
            frozen: self.flag("frozen").unwrap_or(false),
            ..Place::default()
        }
    }

    fn waker(&self) -> Option<Waker> {
        Some(Waker {
            kind: self.get("kind")?,
            tid: self.get("tid"),
            comm: self.comm(),
        })
    }

    fn share(&self) -> Option<Share> {
        Some(Share {
            who: self.waker()?,
            count: self.get("count")?,
            time_ns: self.get("total_ns")?,
            frames: Vec::new(),
            cut: false,
        })
    }

    fn thread(&self, (tid, pid): (u32, u32), comm: String, count: u64) -> Option<ThreadTime> {
        Some(ThreadTime {
            tid,
            pid,
            comm,
            count,
            times: self.times()?,
            cpu_waits_ns: 0,
            ran_instead: Vec::new(),
        })
    }

    fn sleeper(&self) -> Option<Sleeper> {
        Some(Sleeper {
            tid: self.get("tid")?,
            comm: self.comm()?,
            state: self.state()?,
            age_ns: self.get("age_ns")?,
            exact: self.flag("exact")?,
            counted_ns: self.get("counted_ns")?,
            woken: self.flag("woken")?,
            untracked: self.flag("tracked") == Some(false),
            on_cpu: self.flag("on_cpu").unwrap_or(false),
            place: self.place(),
            id: self.get("id"),
            lock: None,
        })
    }

    fn lock(&self) -> Option<Lock> {
        let symbol = self.name.map(Location::from_text);
        Some(Lock {
            kind: self.get("kind")?,
            address: self.hex("address").filter(|&it| it != 0).map(Address),
            name: symbol.map(|it| Location {
                offset: it.offset.filter(|&offset| offset != 0),
                ..it
            }),
            owner: match &*self.get::<String>("owner")? {
                "task" => LockOwner::Task,
                "readers" => LockOwner::Readers,
                "gone" => LockOwner::Gone,
                _ => LockOwner::None,
            },
            holder: self.get("id"),
        })
    }

    fn comm(&self) -> Option<String> {
        self.name.map(str::to_owned)
    }

    fn times(&self) -> Option<Times> {
        Some(Times {
            elapsed_ns: self.get("elapsed_ns")?,
            running_ns: self.get("running_ns")?,
            runnable_ns: self.get("runnable_ns")?,
            slept_ns: self.get("slept_ns")?,
            sleeping_ns: self.get("sleeping_ns")?,
        })
    }

    /// Whether this line starts the table of the process `pid`, or for `None` of the system.
    fn starts_table(&self, pid: Option<u32>) -> bool {
        let kind = if pid.is_some() { "process" } else { "global" };
        self.keyword == "table" && self.fields.contains(&("kind", kind)) && self.get("pid") == pid
    }
}

/// The table of the process `pid`, or of the system, if `text` has it.
pub fn parse(text: &str, pid: Option<u32>, files: &mut UserFiles) -> Result<Option<Table>> {
    let mut lines = text.lines();
    ensure!(
        lines.next() == Some("version 1"),
        "this kstack does not know its version; use a newer kstack"
    );
    let Some(heading) = lines
        .by_ref()
        .map(Line::new)
        .find(|line| line.starts_table(pid))
    else {
        return Ok(None);
    };
    let mut table = Table {
        elapsed: Duration::from_nanos(heading.get("elapsed_ns").unwrap_or(0)),
        missed: heading.get("missed").unwrap_or(0),
        ..Table::default()
    };
    for line in lines.take_while(|line| !line.starts_with("table ")) {
        let known = match (line.strip_prefix('\t'), line.split_once(' ')) {
            (Some(text), _) | (_, Some(("holder_frame", text))) => table.add_frame(text),
            (_, Some(("waker_frame", text))) => table.add_waker_frame(text),
            _ => table.add(&Line::new(line), files),
        };
        known.with_context(|| format!("this kstack does not know the line `{line}`"))?;
    }
    Ok(Some(table))
}

/// Reads `INDEX ADDRESS NAME`.
fn frame(text: &str) -> Option<Location> {
    let (address, symbol) = text.split_once(' ')?.1.split_once(' ')?;
    let has_name = !symbol.starts_with('?');
    Some(Location::from_text(if has_name { symbol } else { address }))
}

impl Table {
    /// Says what the table lacks.
    pub fn notes(&self) -> Vec<String> {
        let untracked = self.sleeps.in_progress.iter().filter(|it| it.untracked);
        let notes = [
            (
                self.missed,
                "threads could not be followed, nor their children. Of those, only the ones that are still asleep are listed",
            ),
            (
                self.lost.sleeps,
                "sleeps are missing from the finished ones, because the module had no room for their threads",
            ),
            (
                untracked.count() as u64,
                "threads are listed as still asleep without their ages, and their time is in no total",
            ),
            (
                self.lost.stacks,
                "stacks of wakers or of user space are missing, because the module had no room for them",
            ),
            (
                self.lost.unmapped,
                "user-space stacks have no frames, because their mappings could not be read",
            ),
            (
                self.lost.cpu_waits_ns.div_ceil(1_000_000),
                "ms of waits for a CPU are missing, because too many threads waited",
            ),
        ];
        let notes = notes.into_iter().filter(|&(count, _)| count != 0);
        notes
            .map(|(count, what)| format!("{count} {what}."))
            .collect()
    }

    fn task(&mut self) -> Option<&mut Sleeper> {
        match self.last {
            Last::Entry => None,
            Last::Sleeping => self.sleeps.in_progress.last_mut(),
            Last::Holder => self.sleeps.holders.last_mut(),
        }
    }

    fn place(&mut self) -> Option<&mut Place> {
        match self.last {
            Last::Entry => Some(&mut self.sleeps.finished.last_mut()?.place),
            _ => Some(&mut self.task()?.place),
        }
    }

    fn add_frame(&mut self, text: &str) -> Option<()> {
        self.place()?.frames.push(frame(text)?);
        Some(())
    }

    /// An entry has one waker's stack, which is that of all its shares.
    fn add_waker_frame(&mut self, text: &str) -> Option<()> {
        let frame = frame(text)?;
        for share in &mut self.sleeps.finished.last_mut()?.wakers {
            // The frames before this one are the tracepoint's.
            if frame.function.starts_with("try_to_wake_up") {
                share.frames.clear();
            }
            share.frames.push(frame.clone());
        }
        Some(())
    }

    fn add_user_address(&mut self, line: &Line<'_>, files: &mut UserFiles) -> Option<()> {
        let at = UserAddress {
            address: line.hex("address")?,
            place: line.get("file").zip(line.hex("offset")),
        };
        let name = self.futex.and_then(|futex| files.data_name(at, futex));
        self.futex = self.futex.filter(|_| name.is_none());
        let stack = self.place()?.user.as_mut()?;
        stack.futex = name.or(stack.futex.take());
        if line.keyword == "user_frame" {
            stack.frames.push(files.frame(at, stack.frames.len()));
        }
        Some(())
    }

    fn add(&mut self, line: &Line<'_>, files: &mut UserFiles) -> Option<()> {
        let sleeps = &mut self.sleeps;
        match line.keyword {
            "thread" => {
                let ids = (line.get("tid")?, line.get("pid")?);
                sleeps.threads.push(line.thread(ids, line.comm()?, 1)?);
            }
            "others" => {
                let others = line.thread((0, 0), "[others]".to_owned(), line.get("threads")?);
                sleeps.threads.push(others?);
            }
            "cpu_waits" => sleeps.threads.last_mut()?.cpu_waits_ns = line.get("total_ns")?,
            "ran_instead" => sleeps.threads.last_mut()?.ran_instead.push(line.share()?),
            "entry" => sleeps.finished.push(Sleep {
                state: line.state()?,
                comm: line.comm(),
                count: line.get("count")?,
                total_ns: line.get("total_ns")?,
                max_ns: line.get("max_ns")?,
                runqueue_ns: line.get("runqueue_ns")?,
                waker: None,
                histogram: Default::default(),
                place: line.place(),
                wakers: Vec::new(),
            }),
            "histogram" => {
                let bucket = |(from, n): &(&str, &str)| from.parse().ok().zip(n.parse().ok());
                sleeps.finished.last_mut()?.histogram =
                    line.fields.iter().filter_map(bucket).collect();
            }
            "waker" => sleeps.finished.last_mut()?.waker = Some(line.waker()?),
            "woken_by" => sleeps.finished.last_mut()?.wakers.push(line.share()?),
            "waker_stack" => {
                for share in &mut sleeps.finished.last_mut()?.wakers {
                    share.cut = line.flag("cut")?;
                }
            }
            "user_stack" => {
                self.lost.unmapped += u64::from(!line.flag("mapped")?);
                self.futex = Some(line.hex("futex")?).filter(|&address| address != 0);
                self.place()?.user = Some(UserStack {
                    futex: self.futex.map(|address| format!("{address:#x}")),
                    frames: Vec::new(),
                    cut: line.flag("cut")?,
                });
            }
            "user_program" | "user_frame" => self.add_user_address(line, files)?,
            "evicted" => sleeps.evicted_ns = line.get("total_ns")?,
            "filtered" => {
                let finished: u64 = line.get("total_ns")?;
                sleeps.filtered_ns = finished.saturating_add(line.get("sleeping_ns")?);
            }
            "lost" => {
                (self.lost.sleeps, self.lost.stacks) = (line.get("sleeps")?, line.get("stacks")?);
                self.lost.cpu_waits_ns = line.get("cpu_waits_ns")?;
            }
            "sleeping" => {
                self.last = Last::Sleeping;
                sleeps.in_progress.push(line.sleeper()?);
            }
            "holder" => {
                self.last = Last::Holder;
                sleeps.holders.push(line.sleeper()?);
            }
            "lock" => self.task()?.lock = Some(line.lock()?),
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, pid: Option<u32>) -> Result<Option<Table>> {
        super::parse(text, pid, &mut UserFiles::default())
    }

    const TEXT: &str = "\
version 1
table kind=global elapsed_ns=9
evicted entries=1 count=1 total_ns=7 blocked_ns=7 runqueue_ns=0
table kind=process pid=81 elapsed_ns=40 missed=2
thread tid=81 pid=81 exited=0 start_ns=0 elapsed_ns=40 running_ns=4 runnable_ns=1 slept_ns=25 \
sleeping_ns=10 sleeps=2 comm=a tid=1 comm=b
novelty size=3
entry state=S count=2 total_ns=25 max_ns=20 blocked_ns=22 runqueue_ns=3 partial=0 new=1 comm=sh
histogram 0=2
waker kind=task tid=82 comm=sleep
\t0 0xffffffff8152a1c3 schedule+0x43/0xd0
\t1 0xffffffffa0000010 ?+0x0/0x0
evicted entries=0 count=0 total_ns=0 blocked_ns=0 runqueue_ns=0
sleeping tid=81 pid=81 state=D age_ns=12 counted_ns=10 exact=1 woken=0 comm=sh
\t0 0x0000000000000000 wait+0x4/0x10 [driver]
table kind=process pid=8 elapsed_ns=1 missed=0
";

    #[test]
    fn reads_one_table_and_skips_what_it_does_not_know() {
        let Table { sleeps, missed, .. } = parse(TEXT, Some(81)).unwrap().unwrap();
        let shown =
            |frames: &[Location]| frames.iter().map(Location::to_string).collect::<Vec<_>>();
        assert_eq!((missed, sleeps.listed_ns(), sleeps.evicted_ns), (2, 35, 0));
        assert_eq!(
            (sleeps.threads[0].tid, &*sleeps.threads[0].comm),
            (81, "a tid=1 comm=b")
        );
        assert_eq!(
            shown(&sleeps.finished[0].place.frames),
            ["schedule+0x43", "0xffffffffa0000010"]
        );
        assert_eq!(
            shown(&sleeps.in_progress[0].place.frames),
            ["wait+0x4 [driver]"]
        );
        assert_eq!(parse(TEXT, None).unwrap().unwrap().sleeps.evicted_ns, 7);
        assert!(parse(TEXT, Some(82)).unwrap().is_none());
    }

    #[test]
    fn refuses_another_version_and_a_missing_field() {
        assert!(parse(&TEXT.replace("version 1", "version 2"), None).is_err());
        assert!(parse(&TEXT.replace(" max_ns=20", ""), Some(81)).is_err());
    }
}
