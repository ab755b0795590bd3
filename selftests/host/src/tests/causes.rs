// SPDX-License-Identifier: GPL-2.0

//! The parts that say who is behind a wait.

use super::seeded;
use crate::sleep_info::{
    stacks::store::Store,
    table::shares::{Cause, Shares, MAX_SHARES},
    threads::{lock_waits::LockWaits, runs::Runs},
};
use proptest::prelude::*;
use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

/// A name, and an id unless it stands for all with that name. Name 0 is an interrupt's.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
struct Who(u8, Option<u8>);

impl Cause for Who {
    fn is_same(&self, other: &Self) -> bool {
        self == other
    }

    fn namesakes(&self) -> Option<Self> {
        (self.0 != 0).then_some(Self(self.0, None))
    }
}

fn listed(shares: &Shares<Who>) -> BTreeMap<Who, u64> {
    let listed: BTreeMap<_, _> = shares.iter().map(|it| (it.cause, it.total)).collect();
    assert_eq!(listed.len(), shares.iter().count());
    listed
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_share_is_too_large_and_a_few_are_exact(
        names in 1..9_u8,
        ids in 1..4_u8,
        wakeups in prop::collection::vec((any::<u8>(), any::<u8>(), 1..999_u64, 0..2_usize), 0..60),
    ) {
        let (mut shards, mut model) = ([Shares::default(); 2], BTreeMap::<Who, u64>::new());
        for (name, id, length, shard) in wakeups {
            let who = Who(1 + name % names, Some(id % ids));
            shards[shard].add(&who, 1, length);
            *model.entry(who).or_default() += length;
        }
        let [mut shares, other] = shards;
        shares.merge(&other);
        let listed = listed(&shares);

        let by_name = |sums: &BTreeMap<Who, u64>, name| -> u64 {
            sums.iter().filter(|it| it.0.0 == name).map(|it| it.1).sum()
        };
        for (who, &total) in &listed {
            prop_assert!(who.1.is_none() || total <= model[who]);
            prop_assert!(by_name(&listed, who.0) <= by_name(&model, who.0));
        }
        if model.len() <= MAX_SHARES {
            prop_assert_eq!(&listed, &model);
        }
    }

    /// The model is the runner of each nanosecond.
    #[test]
    fn a_wait_is_split_as_the_cpu_was(
        lengths in prop::collection::vec(1..9_usize, 1..60),
        ends in (any::<prop::sample::Index>(), any::<prop::sample::Index>()),
    ) {
        let (mut runs, mut model) = (Runs::<usize>::new().unwrap(), Vec::new());
        let running = lengths.len() - 1;
        for (who, &length) in lengths.iter().enumerate() {
            model.extend([who].repeat(length));
            if who != running {
                runs.push(model.len() as u64, who);
            }
        }
        let (a, b) = (ends.0.index(model.len() + 1), ends.1.index(model.len() + 1));
        let (mut got, mut wanted) = (BTreeMap::new(), BTreeMap::new());
        runs.split(a.min(b) as u64, a.max(b) as u64, &running, |&who, length| {
            assert_eq!(got.insert(who, length), None);
        });
        for &who in model[a.min(b)..a.max(b)].iter().filter(|&&who| running - who < 32) {
            *wanted.entry(who).or_default() += 1;
        }
        prop_assert_eq!(got, wanted);
    }

    #[test]
    fn a_key_keeps_its_number_until_the_store_is_full(
        keys in prop::collection::vec(prop::collection::vec(0..3_u64, 0..5), 0..80),
    ) {
        let (store, mut model, mut used) = (Store::new(128).unwrap(), BTreeMap::new(), 1);
        for key in keys {
            let id = store.find_or_insert(&key, 2);
            if !model.contains_key(&key) {
                used += 3 + key.len();
                prop_assert_eq!(id.is_some(), used <= 128);
                model.extend(id.map(|id| (key.clone(), id)));
            }
            prop_assert_eq!(id, model.get(&key).copied());
        }
        for (key, &id) in &model {
            let record = store.get(id).unwrap();
            prop_assert_eq!(&Vec::from_iter(record.key.iter().map(|it| it.load(Relaxed))), key);
            prop_assert_eq!(Vec::from_iter(record.notes.iter().map(|it| it.swap(9, Relaxed))), [0, 0]);
        }
        let mut count = 0;
        store.try_for_each(|_| { count += 1; Ok::<_, ()>(()) }).unwrap();
        prop_assert_eq!((count, store.get(0).is_none()), (model.len(), true));
    }
}

#[test]
fn short_lived_tasks_add_up_by_name() {
    let mut shares = Shares::default();
    for id in 0..200 {
        shares.add(&Who(1 + id % 2, Some(id)), 1, 100 + u64::from(id % 7));
    }
    let listed = listed(&shares);
    assert_eq!(
        listed.values().sum::<u64>(),
        (0..200).map(|id| 100 + id % 7).sum()
    );
    assert!(listed[&Who(1, None)] > 9000 && listed[&Who(2, None)] > 9000);
}

#[test]
fn a_large_share_outlasts_many_small_ones() {
    let mut shares = Shares::default();
    shares.add(&Who(1, Some(1)), 1, 5000);
    for id in 2..200 {
        shares.add(&Who(1, Some(id)), 1, 1);
        shares.add(&Who(id, Some(id)), 1, 1);
    }
    assert_eq!(listed(&shares)[&Who(1, Some(1))], 5000);
}

#[test]
fn a_lock_wait_ends_only_with_its_own_lock() {
    let waits = LockWaits::new(4).unwrap();
    assert!((1..=8).all(|task| waits.begin(task, 100 + task) && waits.begin(task, 100 + task)));
    assert!(!waits.begin(9, 109));
    waits.end(3, |lock| lock == 777);
    waits.end(4, |lock| lock == 104);
    assert!(waits.begin(9, 109));
    assert_eq!([3, 4, 9].map(|task| waits.lock_of(task)), [103, 0, 109]);
}
