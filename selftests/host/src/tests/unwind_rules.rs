// SPDX-License-Identifier: GPL-2.0

use super::{seeded, zeroed_words};
use crate::arch::x86_64::orc::rules::{Path, Rule, Rules, SLOTS};
use proptest::prelude::*;
use std::{collections::HashMap, ops::ControlFlow};

const TOP: usize = 0xffff_c900_0000_4000;
const SIZE: usize = 0x4000;
const BOTTOM: usize = TOP - SIZE;
const REGISTERS: u16 = 168;

/// What a function does on entry. The numbers are words.
#[derive(Clone, Copy, Debug)]
enum Prologue {
    LeavesRbp { locals: usize },
    PushesRbp { before: usize, locals: usize },
    Framed { alloca: usize },
}

fn prologue() -> impl Strategy<Value = Prologue> {
    prop_oneof![
        (0..9_usize).prop_map(|locals| Prologue::LeavesRbp { locals }),
        (0..6_usize, 0..9_usize)
            .prop_map(|(before, locals)| Prologue::PushesRbp { before, locals }),
        (0..99_usize).prop_map(|alloca| Prologue::Framed { alloca }),
    ]
}

/// A processor that makes calls, and notes the rule for each return address.
struct Machine {
    memory: HashMap<usize, usize>,
    rsp: usize,
    rbp: usize,
    rules: Vec<(usize, Rule)>,
}

impl Machine {
    fn push(&mut self, value: usize) {
        self.rsp -= 8;
        self.memory.insert(self.rsp, value);
    }

    fn call(&mut self, rule: Rule) {
        let address = 0xffff_ffff_8100_0000 + 0x35 * self.rules.len();
        self.push(address);
        self.rules.push((address, rule));
    }

    /// `filler` is what every other register and local holds.
    fn run(functions: &[Prologue], filler: impl Fn(usize) -> usize) -> Self {
        let mut this = Self {
            memory: HashMap::new(),
            rsp: TOP - usize::from(REGISTERS),
            rbp: 1,
            rules: Vec::new(),
        };
        this.call(Rule::Outermost { depth: REGISTERS });
        for &function in functions {
            let (top, rbp) = (this.rsp + 8, this.rbp);
            let fill = |this: &mut Self, words| (0..words).for_each(|_| this.push(filler(rbp)));
            let rule = match function {
                Prologue::LeavesRbp { locals } => {
                    fill(&mut this, locals);
                    let size = (top - this.rsp) as u16;
                    Rule::Fixed { size, saved: 0 }
                }
                Prologue::PushesRbp { before, locals } => {
                    fill(&mut this, before);
                    this.push(rbp);
                    fill(&mut this, locals);
                    this.rbp = 7;
                    let word = |address| this.memory.get(&address).copied();
                    Rule::with_saved_rbp((top - this.rsp) as u16, top, rbp, word).unwrap()
                }
                Prologue::Framed { alloca } => {
                    this.push(rbp);
                    this.rbp = this.rsp;
                    fill(&mut this, alloca);
                    Rule::Framed
                }
            };
            this.call(rule);
        }
        this.push(this.rbp);
        this
    }

    fn insert_rules(&self, rules: &Cache) {
        for &(address, rule) in &self.rules {
            rules.insert(address, rule);
        }
    }

    fn word(&self) -> impl Fn(usize) -> Option<usize> + Copy + '_ {
        |offset| self.memory.get(&BOTTOM.wrapping_add(offset)).copied()
    }

    fn walk_with_path(&self, rules: &Cache) -> Option<(Vec<usize>, Path)> {
        let (mut addresses, mut path) = (Vec::new(), Path::default());
        let end = rules.walk(
            self.rsp + 16 - BOTTOM,
            (BOTTOM, SIZE),
            self.word(),
            |step, _| {
                addresses.push(!0 << 32 | step.address as usize);
                path.push(step);
                ControlFlow::Continue(())
            },
        );
        path.end(end?.continue_value()?);
        Some((addresses, path))
    }

    fn walk(&self, rules: &Cache) -> Option<Vec<usize>> {
        Some(self.walk_with_path(rules)?.0)
    }

    fn matches(&self, path: &Path) -> bool {
        (path.is_repeated(self.rsp + 16 - BOTTOM, (BOTTOM, SIZE), self.word())).is_some()
    }

    fn callers(&self) -> Vec<usize> {
        self.rules.iter().rev().skip(1).map(|rule| rule.0).collect()
    }
}

type Cache = Rules<Box<[std::sync::atomic::AtomicU64; SLOTS]>>;

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_walk_is_right_or_refuses(functions in prop_oneof![
        3 => prop::collection::vec(prologue(), 1..12),
        1 => prop::collection::vec((0..9_usize).prop_map(|alloca| Prologue::Framed { alloca }), 1..12),
    ]) {
        let rules = Rules::new(zeroed_words());
        // At first, every word looks like the saved rbp.
        let misleading = Machine::run(&functions, |rbp| rbp);
        prop_assert_eq!(misleading.walk(&rules), None);
        misleading.insert_rules(&rules);
        prop_assert_eq!(misleading.walk(&rules), Some(misleading.callers()));

        let grow = |&function| match function {
            Prologue::Framed { alloca } => Prologue::Framed { alloca: alloca + 3 },
            fixed => fixed,
        };
        let other = Machine::run(&functions.iter().map(grow).collect::<Vec<_>>(), |rbp| rbp + 16);
        prop_assert!(other.walk(&rules).is_none_or(|found| found == other.callers()));
        other.insert_rules(&rules);
        prop_assert_eq!(other.walk(&rules), Some(other.callers()));

        // A path matches the same calls, whatever their frames hold, and no others.
        let (_, path) = other.walk_with_path(&rules).unwrap();
        prop_assert!(other.matches(&path) && misleading.matches(&path));
        prop_assert!(!other.matches(&Path::default()));
        for &(address, _) in other.rules.iter().rev().skip(1) {
            let mut changed = Machine::run(&functions, |rbp| rbp);
            changed.memory.values_mut().filter(|word| **word == address).for_each(|word| *word += 1);
            prop_assert!(!changed.matches(&path));
        }

        rules.clear();
        prop_assert_eq!(other.walk(&rules), None);
    }
}
