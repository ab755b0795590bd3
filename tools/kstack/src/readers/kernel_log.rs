// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds what a kernel's log says of stacks: backtraces, overflows and the peaks of threads.
//!
//! The log may be quoted, have any prefix, and have gone through decode_stacktrace.sh or syzbot.

mod frame;
mod overflow;
mod task;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};

use super::stack_trace::MAX_ALL_ROWS;
use super::text;
use crate::model::arch::Arch;
use crate::model::recording::{
    Backtrace, BacktraceFrame, Location, MAX_DEPTH, MAX_FRAMES, Stack, TaskName,
};
use frame::{FrameLine, Role};
use overflow::OverflowReport;
use task::TaskLine;

/// Lines with one of these start a backtrace.
const HEADINGS: [&str; 3] = ["Call Trace:", "Call trace:", "Backtrace:"];
/// Lines with one of these follow a backtrace.
const ENDS: [&str; 5] = [
    "</TASK>",
    "---[",
    "Modules linked in",
    "Kernel panic",
    "======",
];
/// What people and the kernel put in place of lines that they left out.
const CUTS: [&str; 6] = [
    "...",
    "…",
    "snip",
    "repeat",
    "callbacks suppressed",
    "messages dropped",
];
/// On arm64, the outermost function on the stack that handles an overflow.
const OVERFLOW_HANDLER: &str = "__bad_stack";
/// On arm64, the function that moves to the interrupt stack.
const IRQ_STACK_SWITCH: &str = "call_on_irq_stack";

/// What a log says of stacks.
#[derive(Default)]
pub struct KernelLog {
    pub backtraces: Vec<Backtrace>,
    /// The first report of an overflow.
    pub overflow: Option<OverflowReport>,
    /// The threads whose peak is known, the highest first.
    pub threads: Vec<LoggedThread>,
    /// Whether an oops names KASAN, which doubles the stacks.
    pub has_kasan: bool,
    /// The release of the first kernel that it names.
    pub release: Option<String>,
}

pub struct LoggedThread {
    pub task: TaskName,
    pub left: u64,
    pub exited: bool,
}

/// Whether frames count without a `Call Trace:` before them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heading {
    /// Reports list other chains too, such as where memory was allocated.
    Required,
    /// For an excerpt, or the text of `/proc/PID/stack`.
    Optional,
}

/// The stack that x86's markers say the next frames are on.
#[derive(Clone, Copy)]
enum Section {
    On(Stack),
    /// That of an NMI or a double fault, which has no bearing on the others.
    Exception,
}

/// The backtrace that is being read, or what has been said before the next one.
#[derive(Default)]
struct Pending {
    /// All but the frames.
    about: Backtrace,
    overflow: Option<OverflowReport>,
    /// `None` until the backtrace has begun.
    section: Option<Section>,
    frames: Vec<(Stack, BacktraceFrame)>,
    guesses: Vec<(Stack, BacktraceFrame)>,
    has_confirmed_frame: bool,
    registers: Registers,
}

/// The registers that a report prints apart from its frames.
#[derive(Default)]
struct Registers {
    /// x86's interrupted function, which is on the stack of the next frame.
    instruction_pointer: Option<BacktraceFrame>,
    program_counter: Option<Location>,
    link_register: Option<BacktraceFrame>,
}

#[derive(Default)]
struct Parser {
    log: KernelLog,
    pending: Pending,
    /// The pid and the seconds of the last task that was reported as hung.
    hung: Option<(u32, u64)>,
    /// The index of each pid's last backtrace.
    last_backtrace: HashMap<u32, usize>,
    all_frames: usize,
}

/// Whether some backtrace in `text` has a heading.
pub fn has_heading(text: &str) -> bool {
    HEADINGS.iter().any(|heading| text.contains(heading))
}

/// Reads a [plain](text::plain) text.
pub fn parse(text: &str, heading: Heading) -> Result<KernelLog> {
    let mut parser = Parser::default();
    for lines in by_caller(text) {
        for (index, line) in lines.iter().enumerate() {
            parser.read(line, &lines[index + 1..], heading)?;
        }
        parser.end_report();
        parser.pending = Pending::default();
    }
    let mut log = parser.log;
    // A hung task is reported again and again. Its last report has the longest time.
    let mut seen = HashSet::new();
    log.backtraces.reverse();
    log.backtraces.retain(|it| {
        let locations: Vec<Location> = it
            .frames
            .iter()
            .map(|frame| frame.location.clone())
            .collect();
        seen.insert((it.task.clone(), it.stack, it.overflowed, locations))
    });
    log.backtraces.reverse();
    log.threads.sort_by_key(|thread| thread.left);
    let mut seen = HashSet::new();
    log.threads
        .retain(|thread| seen.insert(thread.task.clone()));
    Ok(log)
}

/// Separates the lines of each task and CPU, where `CONFIG_PRINTK_CALLER` has marked them.
fn by_caller(text: &str) -> Vec<Vec<&str>> {
    fn caller(line: &str) -> Option<&str> {
        let id = line.split_once("][")?.1.split_once(']')?.0.trim_start();
        id.strip_prefix(['T', 'C'])?.parse::<u32>().ok().map(|_| id)
    }

    let (mut groups, mut indexes, mut index) = (vec![Vec::new()], HashMap::new(), 0);
    for line in text::lines(text).filter(|line| !line.trim().is_empty()) {
        if let Some(id) = caller(line) {
            index = *indexes.entry(id).or_insert_with(|| {
                groups.push(Vec::new());
                groups.len() - 1
            });
        }
        groups[index].push(line);
    }
    groups
}

impl Parser {
    fn read(&mut self, line: &str, following: &[&str], heading: Heading) -> Result<()> {
        if self.log.release.is_none() {
            self.log.release = task::parse_release(line).map(str::to_owned);
        }
        if let Some(report) = overflow::parse(line, following.iter().copied()) {
            self.end_backtrace();
            self.log.overflow.get_or_insert_with(|| report.clone());
            // A second message about one overflow says less than the first.
            if report.has_backtrace && self.pending.overflow.is_none() {
                self.pending.overflow = Some(report);
                // A report's own registers follow its first line.
                self.pending.registers = Registers::default();
            }
        } else if let Some(task_line) = task::parse(line) {
            self.read_task(task_line);
        } else if let Some(frame_line) = frame::parse(line) {
            if heading == Heading::Optional && matches!(frame_line.role, Role::Frame | Role::Guess)
            {
                self.pending.section.get_or_insert(Section::On(Stack::Task));
            }
            if line.contains("RIP:") {
                self.pending.about.arch = Some(Arch::X86_64);
            }
            self.pending.read_sections(line);
            self.pending.add(frame_line);
            self.all_frames += 1;
        } else if has_heading(line) {
            self.end_backtrace();
            self.pending.section = Some(Section::On(Stack::Task));
        } else if ENDS.iter().any(|end| line.contains(end))
            || line.trim_end().ends_with(':') && !line.trim_end().ends_with("kernel:")
        {
            self.end_backtrace();
        } else {
            self.log.has_kasan |= line.contains("[#") && line.contains(" KASAN");
            self.pending.read_sections(line);
            self.pending.read_cut(line);
        }
        ensure!(
            self.pending.frames.len().max(self.pending.guesses.len()) < MAX_FRAMES,
            "a backtrace has more than the limit of {MAX_FRAMES} frames"
        );
        ensure!(
            self.all_frames <= MAX_ALL_ROWS,
            "it has more than the limit of {MAX_ALL_ROWS} frames; split the file"
        );
        Ok(())
    }

    fn read_task(&mut self, line: TaskLine) {
        match line {
            TaskLine::Running(task) => {
                match &self.pending.about.task {
                    Some(earlier) if *earlier != task => self.end_report(),
                    _ => self.end_backtrace(),
                }
                self.pending.about = Backtrace {
                    task: Some(task),
                    arch: self.pending.about.arch,
                    ..Backtrace::default()
                };
                // x86 repeats the registers after an oops. Those belong to no later one.
                // arm64 names the task again between an overflow's registers and its frames.
                if self.pending.overflow.is_none() {
                    self.pending.registers = Registers::default();
                }
            }
            TaskLine::Dumped {
                task,
                state,
                least_left,
            } => {
                self.end_report();
                let least_left = least_left.filter(|&left| left <= MAX_DEPTH);
                let thread = |left| LoggedThread {
                    task: task.clone(),
                    left,
                    exited: false,
                };
                self.log.threads.extend(least_left.map(thread));
                let hung = self.hung.take().filter(|&(pid, _)| pid == task.pid);
                self.pending = Pending::default();
                self.pending.about = Backtrace {
                    task: Some(task),
                    state: Some(state),
                    least_left,
                    blocked_s: hung.map(|(_, seconds)| seconds),
                    ..Backtrace::default()
                };
            }
            TaskLine::Hung { pid, seconds } => self.hung = Some((pid, seconds)),
            TaskLine::Waiting { pid, wait } => {
                self.end_backtrace();
                if let Some(&index) = self.last_backtrace.get(&pid) {
                    self.log.backtraces[index].waits_for = Some(wait);
                }
            }
            TaskLine::Exited { task, left } if left <= MAX_DEPTH => {
                self.log.threads.push(LoggedThread {
                    task,
                    left,
                    exited: true,
                });
            }
            TaskLine::Exited { .. } => {}
        }
    }

    /// As [`Self::end_backtrace`], but an overflow without a backtrace gets one from its registers.
    fn end_report(&mut self) {
        let pending = &mut self.pending;
        if let (None, Some(report)) = (pending.section, &pending.overflow) {
            let stack = report.overflow.stack;
            let registers = &mut pending.registers;
            let frame = registers.program_counter.clone().map(BacktraceFrame::new);
            let frame = frame.or(registers.instruction_pointer.take());
            pending.frames.extend(frame.map(|frame| (stack, frame)));
            pending.section = Some(Section::On(stack));
        }
        self.end_backtrace();
    }

    /// Stores the backtrace that is being read, if one has begun.
    fn end_backtrace(&mut self) {
        if self.pending.section.is_none() {
            return;
        }
        for backtrace in std::mem::take(&mut self.pending).finish() {
            if let Some(task) = &backtrace.task {
                self.last_backtrace
                    .insert(task.pid, self.log.backtraces.len());
            }
            self.log.backtraces.push(backtrace);
        }
    }
}

impl Pending {
    /// Follows x86's markers, which in an old kernel's log share their line with a frame.
    fn read_sections(&mut self, line: &str) {
        let Some(section) = &mut self.section else {
            return;
        };
        for marker in line
            .split('<')
            .skip(1)
            .filter_map(|rest| Some(rest.split_once('>')?.0))
        {
            *section = match marker {
                "IRQ" | "SOFTIRQ" => Section::On(Stack::Interrupt),
                "NMI" | "#DF" | "#DB" | "#MC" | "#VC" | "ENTRY_TRAMPOLINE" => Section::Exception,
                "TASK" | "EOI" | "EOE" | "/IRQ" | "/SOFTIRQ" | "/NMI" | "/#DF" | "/#DB"
                | "/#MC" | "/#VC" | "/ENTRY_TRAMPOLINE" => Section::On(Stack::Task),
                _ => continue,
            };
            // 32-bit x86 marks only its interrupt stacks.
            if marker == "TASK" {
                self.about.arch = Some(Arch::X86_64);
            }
        }
    }

    fn read_cut(&mut self, line: &str) {
        if let Some((stack, last)) = self.frames.last()
            && !last.location.is_unknown()
            && CUTS.iter().any(|cut| line.to_lowercase().contains(cut))
        {
            self.frames
                .push((*stack, BacktraceFrame::new(Location::unknown())));
        }
    }

    fn add(&mut self, FrameLine { role, frame }: FrameLine) {
        let registers = &mut self.registers;
        match (role, self.section) {
            (Role::InstructionPointer, _) => registers.instruction_pointer = Some(frame),
            // A warning on the way to a panic has registers of its own.
            (Role::ProgramCounter | Role::LinkRegister, None)
                if self.overflow.is_some() && registers.link_register.is_some() => {}
            (Role::ProgramCounter, None) => registers.program_counter = Some(frame.location),
            (Role::LinkRegister, None) => registers.link_register = Some(frame),
            (Role::Frame, Some(Section::On(stack))) => {
                self.has_confirmed_frame = true;
                let frames = registers
                    .instruction_pointer
                    .take()
                    .into_iter()
                    .chain([frame]);
                self.frames.extend(frames.map(|frame| (stack, frame)));
            }
            (Role::Guess, Some(Section::On(stack))) => self.guesses.push((stack, frame)),
            _ => {}
        }
    }

    /// The backtrace's part on each stack.
    fn finish(mut self) -> impl Iterator<Item = Backtrace> {
        let last_stack = self
            .guesses
            .first()
            .filter(|_| !self.has_confirmed_frame)
            .or(self.frames.last());
        let last_stack = last_stack.map_or(Stack::Task, |(stack, _)| *stack);
        self.frames.extend(
            self.registers
                .instruction_pointer
                .take()
                .map(|frame| (last_stack, frame)),
        );
        self.about.guessed = !self.has_confirmed_frame && !self.guesses.is_empty();
        if self.about.guessed {
            self.frames.append(&mut self.guesses);
        }
        self.read_arm64_frames();
        Stack::ALL.into_iter().rev().filter_map(move |stack| {
            let frames = self.frames.extract_if(.., |(on, _)| *on == stack);
            let mut frames: Vec<BacktraceFrame> = frames.map(|(_, frame)| frame).collect();
            // The registers can have added frames past the limit.
            frames.truncate(MAX_FRAMES);
            // Whatever follows the last frame is unknown anyway.
            frames.pop_if(|frame| frame.location.is_unknown());
            let overflow = self
                .overflow
                .as_ref()
                .filter(|report| report.overflow.stack == stack);
            (!frames.is_empty()).then(|| Backtrace {
                stack,
                overflowed: overflow.is_some(),
                left: overflow.and_then(|report| report.left),
                frames,
                ..self.about.clone()
            })
        })
    }

    /// arm64 has no markers, and unwinds by frame records, which a prologue may not have made yet.
    fn read_arm64_frames(&mut self) {
        let position = |frames: &[(Stack, BacktraceFrame)], name: &str| {
            frames
                .iter()
                .position(|(_, frame)| frame.location.function == name)
        };
        if let Some(handler) = position(&self.frames, OVERFLOW_HANDLER) {
            self.frames.drain(..=handler);
        }
        let interrupted = (self.frames.iter()).position(|(_, frame)| {
            Some(&frame.location) == self.registers.program_counter.as_ref()
        });
        if let (Some(index), Some(caller)) = (interrupted, self.registers.link_register.take()) {
            // The link register points into the function itself once that has made a call.
            let is_own = caller.location.function == self.frames[index].1.location.function;
            let is_listed = self
                .frames
                .get(index + 1)
                .is_some_and(|(_, next)| next.location == caller.location);
            if !is_own && !is_listed {
                self.frames
                    .insert(index + 1, (self.frames[index].0, caller));
            }
        }
        if let Some(switch) = position(&self.frames, IRQ_STACK_SWITCH) {
            self.frames[..switch]
                .iter_mut()
                .for_each(|(stack, _)| *stack = Stack::Interrupt);
        }
    }
}
