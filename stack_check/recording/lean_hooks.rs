// SPDX-License-Identifier: GPL-2.0

//! Takes the hook off a lean recording's hot functions, and puts it back.

use super::{Recording, Registrations};
use crate::{
    arch::frame_marks::FrameMarks,
    kapi::{task::paint::HAS_PEAKS, trace::ftrace::OpsState},
};
use core::sync::atomic::Ordering::Relaxed;
use kernel::prelude::*;

/// What is registered while some functions are unhooked.
pub(super) struct Unhooked {
    _marks: Option<FrameMarks>,
}

impl Recording {
    /// Fails with `EINVAL` unless the recording is lean, and with `ENXIO` if it has no peaks to rest on.
    fn bound(&self) -> Result<usize> {
        let bound = self.lean.ok_or(EINVAL)?;
        HAS_PEAKS.then_some(bound).ok_or(ENXIO)
    }
}

impl Registrations {
    /// Hooks every function again, also those of modules that are loaded from now on.
    pub(in crate::stack_check) fn hook_all(&mut self) -> Result {
        if self.unhooked.is_some() {
            self.hook.select(&[], OpsState::On)?;
            self.unhooked = None;
        }
        Ok(())
    }

    /// Samples a burst of calls, of all functions.
    pub(in crate::stack_check) fn sample(&mut self, recording: &Recording) -> Result {
        recording.bound()?;
        if self.unhooked.is_some() {
            recording.tracer.age_samples()?;
        }
        self.hook_all()?;
        recording.tracer.sample_burst()
    }

    /// Unhooks the functions that the samples allow, unless that has been done.
    pub(in crate::stack_check) fn unhook(&mut self, recording: &Recording) -> Result {
        let bound = recording.bound()?;
        if self.unhooked.is_none() {
            let sites = recording.tracer.choose_sites(bound)?;
            let marks = FrameMarks::new(&sites.all, bound)?;
            self.hook.select(&sites.hooked, OpsState::On)?;
            self.unhooked = Some(Unhooked { _marks: marks });
            (recording.most_unhooked).fetch_max(sites.all.len() - sites.hooked.len(), Relaxed);
        }
        Ok(())
    }
}
