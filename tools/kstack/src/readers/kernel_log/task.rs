// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the kernel's messages about one task.

use crate::model::recording::{TaskName, Wait};

/// What follows a task's name in the first line of an oops.
const AFTER_COMM: [&str; 3] = [" Kdump:", " Not tainted", " Tainted:"];

pub enum TaskLine {
    /// `CPU: 1 PID: 68 Comm: NAME`, before the registers or the backtrace of a running task.
    Running(TaskName),
    /// `task:NAME state:D stack:13432 pid:68`, before the backtrace of any task.
    Dumped {
        task: TaskName,
        state: char,
        /// `None` on a kernel without `CONFIG_DEBUG_STACK_USAGE`, which prints 0.
        least_left: Option<u64>,
    },
    /// `INFO: task NAME:68 blocked for more than 120 seconds`, before it is dumped.
    Hung { pid: u32, seconds: u64 },
    /// `INFO: task NAME:68 is blocked on a mutex`, after it was dumped.
    Waiting { pid: u32, wait: Wait },
    /// `NAME (68) used greatest stack depth: 720 bytes left`. An old kernel gives no pid.
    Exited { task: TaskName, left: u64 },
}

pub fn parse(line: &str) -> Option<TaskLine> {
    if let Some((_, rest)) = line.split_once("INFO: task ") {
        return parse_hung(rest);
    } else if let Some((before, after)) = line.split_once(" used greatest stack depth:") {
        return parse_exited(before, number(after)?);
    } else if let Some((before, after)) = line.split_once("Comm: ") {
        let pid = number(before.split_once("PID:")?.1)?;
        let end = AFTER_COMM.iter().filter_map(|mark| after.find(mark)).min();
        return Some(TaskLine::Running(task(
            &after[..end.unwrap_or(after.len())],
            pid,
        )));
    }
    let (task, state, left) = parse_dumped(line).or_else(|| parse_dumped_before_5_10(line))?;
    let least_left = Some(left).filter(|&left| left > 0);
    Some(TaskLine::Dumped {
        task,
        state,
        least_left,
    })
}

/// Reads `Not tainted RELEASE #1` or `Tainted: G W RELEASE #1`.
pub fn parse_release(line: &str) -> Option<&str> {
    let (_, rest) = (line.split_once("Not tainted")).or_else(|| line.split_once("Tainted:"))?;
    (rest.split_whitespace())
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))
}

fn task(comm: &str, pid: u32) -> TaskName {
    TaskName {
        comm: comm.trim().to_owned(),
        pid,
    }
}

/// The decimal number that `text` starts with, after any spaces.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim_start()
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Reads `NAME:PID`, and ignores what follows it. The name may have colons and spaces.
fn name_and_pid(text: &str) -> Option<TaskName> {
    let (comm, rest) = text.rsplit_once(':')?;
    Some(task(comm, number(rest)?))
}

fn parse_hung(text: &str) -> Option<TaskLine> {
    let (name, rest) = text.split_once(" blocked")?;
    let pid = name_and_pid(name)?.pid;
    if let Some((_, seconds)) = rest.split_once("for more than") {
        return Some(TaskLine::Hung {
            pid,
            seconds: number(seconds)?,
        });
    }
    let ["on", "a" | "an", lock, ..] = rest.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let owner = rest
        .split_once(" by task ")
        .and_then(|(_, owner)| name_and_pid(owner));
    let lock = lock.trim_end_matches(',').to_owned();
    Some(TaskLine::Waiting {
        pid,
        wait: Wait { lock, owner },
    })
}

/// `before` is a log's prefix, the name, and perhaps the pid in brackets.
fn parse_exited(before: &str, left: u64) -> Option<TaskLine> {
    let with_pid = before.strip_suffix(')').and_then(|rest| {
        let (name, pid) = rest.rsplit_once(" (")?;
        Some((name, pid.parse().ok()?))
    });
    let (name, pid) = with_pid.unwrap_or((before, 0));
    Some(TaskLine::Exited {
        task: task(without_prefix(name), pid),
        left,
    })
}

/// The name that ends `text`. It may have spaces, so it begins where a log's prefix seems to end.
fn without_prefix(text: &str) -> &str {
    let ends = ["] ", "]\t", ": ", "> ", "| "]
        .iter()
        .filter_map(|end| Some(text.rfind(end)? + end.len()));
    &text[ends.max().unwrap_or(0)..]
}

fn parse_dumped(line: &str) -> Option<(TaskName, char, u64)> {
    let (comm, rest) = line.split_once("task:")?.1.rsplit_once("state:")?;
    let pid = number(rest.split_once("pid:")?.1)?;
    let left = number(rest.split_once("stack:")?.1)?;
    Some((task(comm, pid), rest.chars().next()?, left))
}

/// Reads `NAME STATE [running task | ADDRESS] LEFT PID PPID 0xFLAGS`. The state may touch `LEFT`.
fn parse_dumped_before_5_10(line: &str) -> Option<(TaskName, char, u64)> {
    let mut words = line.split_whitespace().rev();
    words
        .next()
        .filter(|flags| flags.len() == 10 && flags.starts_with("0x"))?;
    let mut pids = words.by_ref().take(2).map(|word| word.parse::<u32>().ok());
    let (_parent, pid) = (pids.next()??, pids.next()??);
    let left_word = words.next()?;
    let digits = left_word.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let is_filler = |word: &str| matches!(word, "running" | "task") || word.len() >= 8;
    let state = match left_word.strip_suffix(digits)? {
        "" => words.find(|word| !is_filler(word))?,
        state => state,
    };
    let state = state.parse().ok().filter(char::is_ascii_alphabetic)?;
    Some((task(words.next()?, pid), state, digits.parse().ok()?))
}
