// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the binaries of a recording among those that are installed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::model::recording::{Kernel, Recording};
use crate::readers::binary::has_build_id;
use crate::readers::places::Installation;

/// The files that may be a recording's binaries.
#[derive(Default)]
pub struct Installed {
    /// The kernels to try, the best first.
    pub kernels: Vec<PathBuf>,
    /// The modules that the recording names.
    pub modules: Vec<PathBuf>,
}

/// Looks below `root`. A recording gets the files with its build ids. A log has none, so it gets
/// those of the release that it names, or else of the `running` one, for its offsets to decide.
pub fn find(recording: &Recording, root: &Path, running: &str) -> Installed {
    let unnamed = Kernel {
        release: running.to_owned(),
        ..Kernel::default()
    };
    let kernels = (recording.runs.iter()).map(|run| run.kernel.as_ref().unwrap_or(&unnamed));
    let kernels = Vec::from_iter(kernels);
    let Kernel {
        release, build_id, ..
    } = kernels[0];
    let is_one_build =
        (kernels.iter()).all(|it| (&it.release, &it.build_id) == (release, build_id));
    let Some(installation) = Installation::new(root, release).filter(|_| is_one_build) else {
        return Installed::default();
    };
    let named = BTreeSet::from_iter(recording.locations().filter_map(|it| it.module.as_deref()));
    let installed = installation.modules();
    let with_id = |places: Vec<PathBuf>, id: &str| {
        let mut places = places.into_iter().chain(installation.debug_file(id));
        places.find(|path| has_build_id(path, id))
    };
    match build_id {
        Some(id) if !recording.chains.is_empty() || !recording.peaks.is_empty() => {
            let modules = kernels.iter().flat_map(|kernel| &kernel.modules);
            let modules = modules.filter(|(name, _)| named.contains(name.as_str()));
            let module = |(name, id): (&String, &String)| {
                with_id(Vec::from_iter(installed.get(name).cloned()), id)
            };
            Installed {
                kernels: Vec::from_iter(with_id(installation.kernels(), id)),
                modules: (BTreeSet::from_iter(modules).into_iter().filter_map(module)).collect(),
            }
        }
        None if has_kernel_offsets(recording) => Installed {
            kernels: (installation.kernels().into_iter().filter(|it| it.is_file())).collect(),
            modules: (named
                .iter()
                .filter_map(|&name| installed.get(name).cloned()))
            .collect(),
        },
        _ => Installed::default(),
    }
}

/// Whether a log has enough return addresses in the kernel to tell another build by.
fn has_kernel_offsets(recording: &Recording) -> bool {
    const ENOUGH: usize = 3;
    let callers = recording.backtraces.iter().flat_map(|it| &it.frames[1..]);
    let locations = callers.map(|frame| &frame.location);
    BTreeSet::from_iter(locations.filter(|it| it.module.is_none() && it.offset.is_some())).len()
        >= ENOUGH
}
