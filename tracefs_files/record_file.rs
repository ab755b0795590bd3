// SPDX-License-Identifier: GPL-2.0

//! `/proc/kstack_record`, in which each descriptor can own a recording until it is closed.

use crate::{
    kapi::{
        fs::{
            file::{Access, File},
            text::Text,
        },
        kallsyms::MAX_NAME_LEN,
        module::ModuleRef,
    },
    stack_check::{
        control::{Control, Session},
        lean,
        recording::scope::Scope,
        report::Settings,
    },
};
use kernel::{prelude::*, sync::Arc, uaccess::UserSliceReader};

pub(super) struct RecordFile(pub(super) Arc<Control>);

/// How far a descriptor is through the commands that set a scope, `attach`, `start` and `stop`.
enum Stage {
    Unused(Scope),
    Attached(Session),
    Running(Session),
    Stopped(Session),
    /// The recording could not be stopped whole.
    Failed,
}

pub(super) struct Descriptor {
    stage: Stage,
    /// A recording that yields does so to `rmmod` too. procfs then releases its descriptor.
    module: Option<ModuleRef>,
}

impl RecordFile {
    /// Moves on from the descriptor's stage, or leaves it as it is if the command is refused.
    fn run(&self, Descriptor { stage, module }: &mut Descriptor, command: &[u8]) -> Result {
        let mut words = command
            .split(u8::is_ascii_whitespace)
            .filter(|it| !it.is_empty());
        match (&mut *stage, words.next(), words.next(), words.next()) {
            (Stage::Unused(scope), Some(b"filter"), Some(pattern), None) => {
                return scope.filter.add(pattern, self.0.symbols());
            }
            (Stage::Unused(scope), Some(b"through"), Some(pattern), None) => {
                return scope.through.add(pattern);
            }
            (Stage::Unused(scope), Some(b"lean"), Some(bound), None) => {
                let bound = number(bound).filter(|it| lean::BOUNDS.contains(it));
                scope.lean = Some(bound.ok_or(EINVAL)?);
                return Ok(());
            }
            (Stage::Unused(scope), Some(b"yield"), None, _) if scope.lean.is_some() => {
                (scope.yields, *module) = (true, None);
                return Ok(());
            }
            (Stage::Unused(scope), Some(b"attach"), Some(floor), None) => {
                let floor = number(floor).ok_or(EINVAL)?;
                *stage = Stage::Attached(Session::new(&self.0, floor, scope)?);
                return Ok(());
            }
            (Stage::Running(session), Some(b"sample"), None, _) => return session.sample(),
            (Stage::Running(session), Some(b"unhook"), None, _) => return session.unhook(),
            (Stage::Attached(session), Some(b"start"), None, _) => session.start()?,
            (Stage::Running(_), Some(b"stop"), None, _) => {}
            _ => return Err(EINVAL),
        }
        *stage = match core::mem::replace(stage, Stage::Failed) {
            Stage::Attached(session) => Stage::Running(session),
            Stage::Running(session) => {
                session.recording.stop().map(|()| Stage::Stopped(session))?
            }
            other => other,
        };
        Ok(())
    }
}

fn number(word: &[u8]) -> Option<usize> {
    core::str::from_utf8(word).ok()?.parse().ok()
}

impl File for RecordFile {
    type Open = Descriptor;

    fn open(&self, _: Access) -> Result<Descriptor> {
        Ok(Descriptor {
            stage: Stage::Unused(Scope::default()),
            module: Some(ModuleRef::new()?),
        })
    }

    fn show(&self, descriptor: &mut Descriptor, out: &mut Text) -> Result {
        let control = &*self.0;
        writeln!(out, "version 1")?;
        match &descriptor.stage {
            Stage::Unused(_) => {
                let settings = Settings {
                    is_enabled: control.enabled() != 0,
                    is_filtered: !control.filter()?.is_unset(),
                };
                control.tracer.show_all(out, settings)
            }
            Stage::Running(session) => {
                session.recording.update()?;
                session.recording.show(out)
            }
            Stage::Stopped(session) => session.recording.show(out),
            _ => Err(EINVAL),
        }
    }

    fn write(&self, descriptor: &mut Descriptor, input: &mut UserSliceReader) -> Result {
        if input.len() > MAX_NAME_LEN {
            return Err(EINVAL);
        }
        let mut command = KVec::from_elem(0, input.len(), GFP_KERNEL)?;
        input.read_slice(&mut command)?;
        self.run(descriptor, &command)
    }
}
