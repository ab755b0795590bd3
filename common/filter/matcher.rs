// SPDX-License-Identifier: GPL-2.0

//! Matches the globs of one list.
//!
//! For each glob, ftrace looks up the name of every function. A longer list looks them up once, and
//! keeps them until it is done.

use crate::kapi::{
    alloc::zeroed,
    cpu::cond_resched_killable,
    kallsyms::{NameBuffer, Style},
    trace::ftrace::{matching_sites, Glob},
};
use core::ffi::CStr;
use kernel::prelude::*;

/// Making an [`Index`] costs about as much as this many of ftrace's matches.
const MAX_FTRACE_MATCHES: usize = 2;

/// Every function that can be traced.
struct Index {
    /// Each call site, with the length of its name.
    sites: KVVec<(usize, usize)>,
    /// The names in that order. Each ends in a NUL, which its length counts.
    names: KVVec<u8>,
}

impl Index {
    fn new() -> Result<Self> {
        let all = matching_sites(b"*")?;
        let mut buffer = zeroed::<NameBuffer>()?;
        let mut sites = KVVec::with_capacity(all.len(), GFP_KERNEL)?;
        let mut names = KVVec::new();
        for &site in &*all {
            let with_module = buffer.name(site, Style::Function);
            let name = with_module
                .split(|&byte| byte == b' ')
                .next()
                .unwrap_or(&[]);
            names.extend_from_slice(name, GFP_KERNEL)?;
            names.push(0, GFP_KERNEL)?;
            sites.push((site, name.len() + 1), GFP_KERNEL)?;
            cond_resched_killable()?;
        }
        Ok(Self { sites, names })
    }

    fn matching_sites(&self, pattern: &[u8]) -> Result<KVVec<usize>> {
        let glob = Glob::new(pattern)?;
        let is_plain = !pattern.iter().any(|byte| b"*?[\\".contains(byte));
        let (mut matched, mut start) = (KVVec::new(), 0);
        for &(site, len) in &*self.sites {
            let name = || CStr::from_bytes_with_nul(self.names.get(start..start + len)?).ok();
            let may_match = !is_plain || len == pattern.len() + 1;
            if may_match && name().is_some_and(|name| glob.matches(name)) {
                matched.push(site, GFP_KERNEL)?;
            }
            start += len;
        }
        cond_resched_killable()?;
        Ok(matched)
    }
}

#[derive(Default)]
pub(crate) struct Matcher {
    /// [`Names::changes`](crate::common::symbols::Names::changes) when the other fields were reset.
    changes: usize,
    ftrace_matches: usize,
    index: Option<Index>,
}

impl Matcher {
    /// Returns the call sites that `pattern` matches, in no order.
    ///
    /// `changes` counts the loads and unloads of text so far.
    pub(super) fn sites(&mut self, pattern: &[u8], changes: usize) -> Result<KVVec<usize>> {
        if changes != self.changes {
            *self = Self {
                changes,
                ..Self::default()
            };
        }
        // Only ftrace knows which function a number stands for.
        let is_number = pattern.first().is_some_and(u8::is_ascii_digit);
        if is_number || self.ftrace_matches < MAX_FTRACE_MATCHES {
            self.ftrace_matches += 1;
            return match matching_sites(pattern) {
                Err(EINVAL) => Ok(KVVec::new()),
                result => result,
            };
        }
        match &mut self.index {
            Some(index) => index,
            none => none.insert(Index::new()?),
        }
        .matching_sites(pattern)
    }
}
