// SPDX-License-Identifier: GPL-2.0

//! The files for sleeps and call sites. docs/sleep.md describes them.

mod command;
mod descriptor;
mod detail;
mod detail_lines;
#[cfg(CONFIG_PROC_PID_SLEEP)]
mod pid_sleep;
mod printer;

use super::{
    threads::{detailed::Options, session::Session, Owner},
    Action, SleepInfo,
};
use crate::{
    common::{
        admin_only::{AdminOnly, MODE},
        filter::Filter,
        filter_file::{FilterFile, Filtered},
        plain_file::{PlainFile, Show, State},
        symbols::Symbols,
    },
    kapi::{
        compat::ARef,
        cpu::cond_resched_killable,
        fs::{
            debugfs::Directory,
            file::{Access, File},
            procfs,
            text::{Text, Value},
        },
        task::{access::require_ptrace, pid::Namespace},
    },
};
use command::Command;
use descriptor::DescriptorFile;
use kernel::{prelude::*, sync::Arc, task::Task, uaccess::UserSliceReader};
use printer::Printer;

/// Consumes a write of any length to a table in `/proc`.
fn read_action(input: &mut UserSliceReader) -> Result<Action> {
    match Value::read(input) {
        Ok(value) if value.as_bytes() == b"off" => Ok(Action::Stop),
        Ok(_) | Err(EINVAL) => input.skip(input.len()).map(|()| Action::Reset),
        Err(error) => Err(error),
    }
}

/// Returns the thread with this id in the caller's namespace, if the caller may trace it.
fn find_traceable(tid: i32) -> Result<ARef<Task>> {
    let task = Namespace::Caller.thread(tid).ok_or(ESRCH)?;
    require_ptrace(&task)?;
    Ok(task)
}

/// `/proc/sleep` or `/proc/stacktrace`. Reading either starts its table.
struct TableFile {
    info: Arc<SleepInfo>,
    show: Show<SleepInfo>,
    act: fn(&SleepInfo, Action) -> Result,
}

impl File for TableFile {
    type Open = ();

    fn open(&self, _: Access) -> Result {
        Ok(())
    }

    fn show(&self, (): &mut (), out: &mut Text) -> Result {
        (self.show)(&self.info, out)
    }

    fn write(&self, (): &mut (), input: &mut UserSliceReader) -> Result {
        (self.act)(&self.info, read_action(input)?)
    }
}

fn show_global(info: &SleepInfo, out: &mut Text) -> Result {
    let mut printer = Printer::new(out, info);
    let copy = info.with_session(|session| {
        session.act_on_global(Action::Start)?;
        let global = session.collector.global.cloned().ok_or(ENODEV)?;
        global.table.snapshot(&session.collector.context)
    })?;
    printer.table(&copy)
}

fn act_on_global(info: &SleepInfo, action: Action) -> Result {
    info.act(action, |it| it.act_on_global(action))
}

fn show_callers(info: &SleepInfo, out: &mut Text) -> Result {
    // The loop runs more than twice only if a writer stops the table again at once.
    loop {
        let mut printer = Printer::new(out, info);
        if let Some(table) = info.recorder.table.cloned() {
            return printer.table(&*table.snapshot(&info.recorder.context)?);
        }
        // The printer's lock must not be held while `callers` is taken.
        drop(printer);
        act_on_callers(info, Action::Start)?;
        cond_resched_killable()?;
    }
}

fn act_on_callers(info: &SleepInfo, action: Action) -> Result {
    info.callers.lock().act(action)
}

fn act_on_thread(info: &SleepInfo, task: &Task, action: Action) -> Result {
    info.act(action, |session| session.act_on_thread(task, action))
}

fn show_tasks(info: &SleepInfo, out: &mut Text) -> Result {
    let mut printer = Printer::new(out, info);
    let outcome = info.if_session(|session| printer.tasks(&session.collector));
    outcome.unwrap_or(Ok(()))
}

fn store_tasks(info: &SleepInfo, value: &Value) -> Result {
    match Command::parse(value.as_bytes()) {
        Some(Command::Watch(tid)) => act_on_thread(info, &*find_traceable(tid)?, Action::Reset),
        Some(Command::Unwatch(tid)) => act_on_thread(info, &*find_traceable(tid)?, Action::Stop),
        Some(Command::UnwatchAll) => {
            info.if_session(Session::unwatch_all);
            Ok(())
        }
        _ => Err(EINVAL),
    }
}

fn show_detail(info: &SleepInfo, out: &mut Text) -> Result {
    writeln!(out, "{}", detail::FIRST_LINE)?;
    let mut printer = Printer::new(out, info);
    let outcome = info.if_session(|session| printer.detail(&session.collector));
    outcome.unwrap_or(Ok(()))
}

fn store_detail(info: &SleepInfo, value: &Value) -> Result {
    match Command::parse(value.as_bytes()) {
        Some(Command::Follow(pid)) => {
            let task = find_traceable(pid)?;
            info.with_session(|session| {
                session
                    .follow(&task, Owner::Shared, &Options::default())
                    .map(drop)
            })
        }
        Some(Command::Unfollow(pid)) => {
            let unfollow = |session: &mut Session| {
                let (index, _) = session.collector.find(pid).ok_or(ESRCH)?;
                session.unfollow(index);
                Ok(())
            };
            info.if_session(unfollow).unwrap_or(Err(ESRCH))
        }
        _ => Err(EINVAL),
    }
}

impl State for SleepInfo {}

impl Filtered for SleepInfo {
    const WHEN_UNSET: &'static str = "";

    fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    fn filter(&self) -> Result<Filter> {
        self.callers.lock().filter().try_clone()
    }

    fn set_filter(&self, filter: Filter) -> Result {
        self.callers.lock().set_filter(filter, &self.symbols)
    }
}

/// The files outside the module's directory.
pub(crate) struct Files {
    _sleep: procfs::Entry<AdminOnly<TableFile>>,
    _kstack_sleep: procfs::Entry<AdminOnly<DescriptorFile>>,
    _stacktrace: procfs::Entry<AdminOnly<TableFile>>,
    #[cfg(CONFIG_PROC_PID_SLEEP)]
    _pid_sleep: crate::kapi::fs::pid_sleep::Registration<SleepInfo>,
}

impl Files {
    /// Also adds the other files to `directory`.
    pub(crate) fn new(directory: &mut Directory, info: &Arc<SleepInfo>) -> Result<Self> {
        let tasks = PlainFile::new(info, show_tasks, Some(store_tasks));
        directory.add(c"sleep_tasks", MODE, AdminOnly(tasks))?;
        let detail = PlainFile::new(info, show_detail, Some(store_detail));
        directory.add(c"sleep_detail", MODE, AdminOnly(detail))?;
        let filter = FilterFile(info.clone());
        directory.add(c"stacktrace_filter", MODE, AdminOnly(filter))?;

        let in_proc = |name, show, act| {
            let info = info.clone();
            procfs::Entry::new(name, MODE, AdminOnly(TableFile { info, show, act }))
        };
        let kstack_sleep = AdminOnly(DescriptorFile(info.clone()));
        Ok(Self {
            _sleep: in_proc(c"sleep", show_global, act_on_global)?,
            _kstack_sleep: procfs::Entry::new(c"kstack_sleep", MODE, kstack_sleep)?,
            _stacktrace: in_proc(c"stacktrace", show_callers, act_on_callers)?,
            #[cfg(CONFIG_PROC_PID_SLEEP)]
            _pid_sleep: crate::kapi::fs::pid_sleep::Registration::new(info.clone())?,
        })
    }
}
