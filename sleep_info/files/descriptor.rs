// SPDX-License-Identifier: GPL-2.0

//! `/proc/kstack_sleep`, in which each descriptor can own one table until it is closed.

use super::{
    command::{Command, Setting},
    detail::FIRST_LINE,
    find_traceable,
    printer::Printer,
};
use crate::{
    kapi::{
        fs::{
            file::{Access, File},
            text::{Text, Value},
        },
        module::ModuleRef,
        task::{access::require_ptrace_of_all, cgroup::Cgroup},
    },
    sleep_info::{
        threads::{
            detailed::{DetailedTable, Options},
            process::{Process, ProcessIndex},
            Owner,
        },
        SleepInfo,
    },
};
use kernel::{ioctl::_IO, prelude::*, sync::Arc, uaccess::UserSliceReader};

/// Returns a descriptor of the file whose number is the argument, as a `user_frame` line gives it.
const TAKE_FILE: u32 = _IO(b'k' as u32, 0x5f);

enum Table {
    System(Arc<DetailedTable>),
    Process(ProcessIndex, Arc<Process>),
}

/// An open descriptor. Dropping it stops its table.
pub(super) struct Descriptor {
    info: Arc<SleepInfo>,
    /// These are for the table that is yet to start.
    options: Options,
    table: Option<Table>,
    _module: ModuleRef,
}

impl Descriptor {
    fn set(&mut self, setting: Setting<'_>) -> Result {
        let options = &mut self.options;
        match setting {
            Setting::Comm(comm) => options.comm = Some(comm),
            Setting::Cgroup(descriptor) => {
                options.cgroup = Some(Arc::new(Cgroup::from_descriptor(descriptor)?, GFP_KERNEL)?);
            }
            Setting::Min(nanoseconds) => options.min = nanoseconds,
            Setting::States(letters) => options.set_states(letters),
            Setting::Wakers => options.wakers = true,
            Setting::User => options.user = require_ptrace_of_all().map(|()| true)?,
        }
        Ok(())
    }

    fn start(&self, text: &[u8]) -> Result<Table> {
        match (text, Command::parse(text)) {
            (b"all", _) => {
                (self.info).with_session(|it| it.start_system(&self.options).map(Table::System))
            }
            (_, Some(Command::Follow(pid))) => {
                let task = find_traceable(pid)?;
                let (index, process) = (self.info)
                    .with_session(|it| it.follow(&task, Owner::Descriptor, &self.options))?;
                Ok(Table::Process(index, process))
            }
            _ => Err(EINVAL),
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.info.if_session(|session| match self.table {
            Some(Table::System(_)) => session.stop_system(),
            Some(Table::Process(index, _)) => session.unfollow(index),
            None => {}
        });
    }
}

pub(super) struct DescriptorFile(pub(super) Arc<SleepInfo>);

impl File for DescriptorFile {
    type Open = Descriptor;

    fn open(&self, _: Access) -> Result<Descriptor> {
        Ok(Descriptor {
            info: self.0.clone(),
            options: Options::default(),
            table: None,
            _module: ModuleRef::new()?,
        })
    }

    fn show(&self, descriptor: &mut Descriptor, out: &mut Text) -> Result {
        writeln!(out, "{FIRST_LINE}")?;
        let Some(table) = &descriptor.table else {
            return Ok(());
        };
        let mut printer = Printer::new(out, &self.0);
        let outcome = self.0.if_session(|session| match table {
            Table::System(table) => printer.system(&session.collector, table),
            Table::Process(index, process) => printer.process(&session.collector, *index, process),
        });
        outcome.unwrap_or(Err(ENODEV))
    }

    fn write(&self, descriptor: &mut Descriptor, input: &mut UserSliceReader) -> Result {
        let value = Value::read(input)?;
        match (&descriptor.table, Setting::parse(value.as_bytes())) {
            (Some(_), _) => return Err(EINVAL),
            (None, Some(setting)) => descriptor.set(setting)?,
            (None, None) => descriptor.table = Some(descriptor.start(value.as_bytes())?),
        }
        Ok(())
    }

    fn ioctl(&self, descriptor: &mut Descriptor, request: u32, number: usize) -> Result<i32> {
        let table = match &descriptor.table {
            _ if request != TAKE_FILE => return Err(ENOTTY),
            Some(Table::System(table)) => table,
            Some(Table::Process(_, process)) => &process.table,
            None => return Err(ERANGE),
        };
        require_ptrace_of_all()?;
        table.stacks.as_ref().ok_or(ERANGE)?.take_file(number)
    }
}
