// SPDX-License-Identifier: GPL-2.0

//! `/proc/kstack_latency`, in which a descriptor can own the timers until it is closed.

use super::{sampler::Kind, Latency, Session};
use crate::{
    common::admin_only::{self, AdminOnly},
    kapi::{
        fs::{
            file::{Access, File},
            procfs,
            text::{Text, Value},
        },
        module::ModuleRef,
        timer::{has_high_resolution_timers, is_kernel_preemptible},
    },
};
use core::ops::RangeInclusive;
use kernel::{prelude::*, sync::Arc, uaccess::UserSliceReader};

const PERIODS_US: RangeInclusive<u64> = 50..=100_000;

pub(crate) struct LatencyFile(Arc<Latency>);

pub(crate) type Entry = procfs::Entry<AdminOnly<LatencyFile>>;

pub(crate) fn create(latency: Arc<Latency>) -> Result<Entry> {
    let file = AdminOnly(LatencyFile(latency));
    Entry::new(c"kstack_latency", admin_only::MODE, file)
}

pub(crate) struct Descriptor {
    session: Option<Session>,
    _module: ModuleRef,
}

/// Parses `KIND MICROSECONDS`, and gives the period in nanoseconds.
fn parse(command: &[u8]) -> Option<(Kind, u64)> {
    let (kind, period) = core::str::from_utf8(command).ok()?.split_once(' ')?;
    let kind = match kind {
        "irqsoff" => Kind::IrqsOff,
        "preemptoff" | "preemptirqsoff" => Kind::PreemptOff,
        _ => return None,
    };
    let period = period.parse().ok().filter(|it| PERIODS_US.contains(it))?;
    Some((kind, period * 1000))
}

impl File for LatencyFile {
    type Open = Descriptor;

    fn open(&self, _: Access) -> Result<Descriptor> {
        Ok(Descriptor {
            session: None,
            _module: ModuleRef::new()?,
        })
    }

    fn show(&self, descriptor: &mut Descriptor, out: &mut Text) -> Result {
        writeln!(out, "version 1")?;
        writeln!(
            out,
            "high_resolution {}",
            u8::from(has_high_resolution_timers())
        )?;
        writeln!(out, "preemptible {}", u8::from(is_kernel_preemptible()))?;
        (descriptor.session.as_ref()).map_or(Ok(()), |session| session.show(out))
    }

    fn write(&self, descriptor: &mut Descriptor, input: &mut UserSliceReader) -> Result {
        let (kind, period) = parse(Value::read(input)?.as_bytes()).ok_or(EINVAL)?;
        descriptor.session = Some(Session::start(&self.0, kind, period)?);
        Ok(())
    }
}
