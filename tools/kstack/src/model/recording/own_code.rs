// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells the user's own code from the system's.

use std::collections::BTreeSet;

use super::{Location, Recording};
use crate::model::names::Pattern;

/// A pattern of `--through`, which has the module's syntax: `[!]GLOB[:mod:[!]GLOB]`.
struct Through {
    remove: bool,
    function: Pattern,
    /// The glob, and whether it is inverted. Without one, `function` may also match a module.
    module: Option<(Pattern, bool)>,
}

impl Through {
    fn new(word: &str) -> Self {
        let glob = |text: &str| Pattern::new(if text.is_empty() { "*" } else { text });
        let (function, module) = word.split_once(":mod:").unzip();
        let function = function.unwrap_or(word);
        Self {
            remove: function.starts_with('!'),
            function: glob(function.trim_start_matches('!')),
            module: module.map(|it| (glob(it.trim_start_matches('!')), it.starts_with('!'))),
        }
    }

    fn matches(&self, location: &Location) -> bool {
        let module = location.module.as_deref();
        let is_in = |glob: &Pattern| module.is_some_and(|name| glob.matches_function(name));
        let has_name = self
            .function
            .matches_function(location.symbol().unwrap_or_default());
        match &self.module {
            Some((glob, inverted)) => has_name && is_in(glob) != *inverted,
            None => has_name || is_in(&self.function),
        }
    }
}

/// What a recording was to pass through, or else the modules from outside the kernel's tree.
pub struct OwnCode {
    through: Vec<Through>,
    modules: BTreeSet<String>,
}

impl OwnCode {
    /// The own code of `recording`, and the modules that the user has `named`.
    pub fn new(recording: &Recording, named: impl IntoIterator<Item = String>) -> Self {
        let through = Vec::from_iter(recording.through().iter().map(|word| Through::new(word)));
        let kernels = recording.runs.iter().filter_map(|run| run.kernel.as_ref());
        let out_of_tree = kernels.flat_map(|kernel| kernel.out_of_tree.iter().cloned());
        Self {
            modules: (out_of_tree.filter(|_| through.is_empty()).chain(named)).collect(),
            through,
        }
    }

    /// Whether the function at `location` is the user's.
    pub fn has(&self, location: &Location) -> bool {
        let last = self.through.iter().rfind(|it| it.matches(location));
        last.is_some_and(|it| !it.remove)
            || (location.module.as_ref()).is_some_and(|name| self.modules.contains(name))
    }
}
