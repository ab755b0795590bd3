// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::{
    arch::layout::Location,
    sleep_info::table::{
        lru::{Index, Label, Shard, Snapshot},
        trace::{self, mix, SHORT},
    },
};
use proptest::prelude::*;

type Trace = trace::Trace<SHORT>;

const TEXT: usize = 0xffff_ffff_8100_0000;

fn trace_of(addresses: &[usize]) -> Trace {
    let mut trace = Trace::new(b'S');
    for &address in addresses {
        let interrupted = false;
        assert!(trace.push(Location {
            address,
            interrupted
        }));
    }
    trace
}

fn site(number: usize) -> Trace {
    trace_of(&[TEXT + number])
}

struct Table {
    index: Index<(Trace, ()), u64>,
    shards: Vec<Shard<u64>>,
    capacity: usize,
}

impl Table {
    fn new(capacity: usize, shards: usize) -> Self {
        Self {
            index: Index::new(capacity, 0).unwrap(),
            shards: (0..shards).map(|_| Shard::new(capacity).unwrap()).collect(),
            capacity,
        }
    }

    fn count(&mut self, trace: &Trace, shard: usize, now: u64) {
        let known = self.index.find(&(*trace, ()));
        let row = known.or_else(|| self.index.insert(&(*trace, ()), &mut *self.shards));
        let shard = &mut self.shards[shard];
        *shard.touch(row.unwrap(), now).unwrap() += 1;
    }

    fn begin(&self) -> Snapshot<(Trace, ()), u64> {
        let mut copy = Snapshot::new(self.capacity).unwrap();
        copy.begin(&self.index);
        copy
    }

    fn snapshot(&self) -> Snapshot<(Trace, ()), u64> {
        let mut copy = self.begin();
        for shard in &self.shards {
            copy.add(&self.index, shard);
        }
        copy
    }
}

/// The number of each entry's first frame and its count, in order.
fn rows(copy: &Snapshot<(Trace, ()), u64>) -> Vec<(usize, u64)> {
    let entries = copy.entries();
    let first = |trace: &Trace| trace.backtrace().frames().next().unwrap().address - TEXT;
    let mut rows: Vec<_> = entries
        .map(|(entry, calls)| (first(&entry.key.0), *calls))
        .collect();
    rows.sort();
    rows
}

#[derive(Clone, Debug)]
enum Step {
    Use { site: usize, shard: usize },
    Close(usize),
    Reset,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        200 => (0..48_usize, 0..3_usize).prop_map(|(site, shard)| Step::Use { site, shard }),
        4 => (0..48_usize).prop_map(Step::Close),
        1 => Just(Step::Reset),
    ]
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn it_is_a_list_in_order_of_use(
        capacity in prop::sample::select(vec![1, 2, 7, 32]),
        steps in prop::collection::vec(step(), 0..500),
    ) {
        let mut table = Table::new(capacity, 3);
        // The site, its count and whether it is closed, least recently used first.
        let mut model: Vec<(usize, u64, bool)> = Vec::new();
        let mut evicted = (0, 0);
        for (now, step) in (1..).zip(steps) {
            match step {
                Step::Use { site: number, shard } => {
                    table.count(&site(number), shard, now);
                    let known = model.iter().position(|row| row.0 == number && !row.2);
                    let count = known.map_or(0, |at| model.remove(at).1);
                    if model.len() == capacity {
                        evicted = (evicted.0 + 1, evicted.1 + model.remove(0).1);
                    }
                    model.push((number, count + 1, false));
                }
                Step::Close(number) => {
                    model.iter_mut().for_each(|row| row.2 |= row.0 == number);
                    let any = table.index.close(&(TEXT + number..TEXT + number + 1), 0);
                    prop_assert_eq!(any, model.iter().any(|row| row.2));
                }
                Step::Reset => {
                    table.index.reset(now);
                    (model, evicted) = (Vec::new(), (0, 0));
                }
            }
            let copy = table.snapshot();
            let mut wanted: Vec<_> = model.iter().map(|row| (row.0, row.1)).collect();
            wanted.sort();
            prop_assert_eq!(rows(&copy), wanted);
            prop_assert_eq!((copy.evicted.entries, copy.evicted.counts), evicted);
        }
    }
}

#[test]
fn the_33rd_evicts_the_least_recently_used_though_the_clock_stands() {
    let mut table = Table::new(32, 1);
    for number in (0..32).chain([0, 32]) {
        table.count(&site(number), 0, 5);
    }
    let wanted = [(0, 2)].into_iter().chain((2..33).map(|site| (site, 1)));
    assert_eq!(rows(&table.snapshot()), wanted.collect::<Vec<_>>());
}

#[test]
fn chains_with_the_same_hash_stay_apart() {
    // The second pair of frames makes up for the difference in the first.
    let chain = |number: usize| {
        let pair = mix(b'S'.into(), 0x8100_0000_8100_0000 + number as u64).rotate_left(5);
        let [low, high] = [pair as u32, (pair >> 32) as u32].map(|half| !0 << 32 | half as usize);
        trace_of(&[TEXT + number, TEXT, low, high])
    };
    let (first, second) = (1, 2);
    assert_eq!(chain(first).hash(), chain(second).hash());

    let mut table = Table::new(32, 1);
    for number in [first, second, second] {
        table.count(&chain(number), 0, 1);
    }
    assert_eq!(rows(&table.snapshot()), [(first, 1), (second, 2)]);
}

impl Label for u8 {
    fn folded(&self) -> u64 {
        (*self).into()
    }
}

#[test]
fn states_and_labels_tell_entries_apart() {
    let mut index = Index::<(Trace, u8), u64>::new(4, 0).unwrap();
    let shards = &mut [Shard::new(4).unwrap()][..];
    let row = index.insert(&(Trace::new(b'S'), 1), shards);
    assert_eq!(index.find(&(Trace::new(b'S'), 1)), row);
    assert_eq!(index.find(&(Trace::new(b'D'), 1)), None);
    assert!((2..=255).all(|byte| index.find(&(Trace::new(b'S'), byte)).is_none()));
}

#[test]
fn the_id_of_a_row_ends_with_its_entry() {
    let endings: [fn(&mut Table); 4] = [
        |table| table.count(&site(2), 0, 2),
        |table| table.index.reset(2),
        |table| _ = table.index.close(&(TEXT + 1..TEXT + 2), 0),
        |table| {
            table.index.reset(2);
            table.count(&site(2), 0, 2);
        },
    ];
    for end in endings {
        let mut table = Table::new(1, 1);
        table.count(&site(1), 0, 1);
        let id = table.index.id_of(0);
        assert_eq!(
            (table.index.row(id), table.index.row(Default::default())),
            (Some(0), None)
        );
        end(&mut table);
        assert_eq!(table.index.row(id), None);
    }
}

#[test]
fn an_entry_evicted_during_a_snapshot_is_counted_once() {
    let mut table = Table::new(2, 2);
    for (now, (number, shard)) in (1..).zip([(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)]) {
        table.count(&site(number), shard, now);
    }
    let mut copy = table.begin();
    copy.add(&table.index, &table.shards[0]);
    table.count(&site(2), 1, 9);
    copy.add(&table.index, &table.shards[1]);
    assert_eq!((rows(&copy), copy.evicted.counts), (vec![(1, 3)], 2));
}
